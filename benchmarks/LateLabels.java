import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;

import com.yahoo.labs.samoa.instances.Instance;
import moa.classifiers.Classifier;
import moa.classifiers.lazy.SAMkNN;
import moa.core.Utils;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/**
 * Prints a MOA learner's error when each label comes late. Arguments: learner, ARFF file, delay.
 *
 * MOA's own EvaluatePrequentialDelayed is unfair to SAM-kNN, which scores its three memories while
 * it predicts, against a label that the task has replaced by 0. Here those scores are made against
 * the true label, and held back until that label is due.
 */
public class LateLabels {
    @SuppressWarnings("unchecked")
    public static void main(String[] arguments) throws Exception {
        var learner = (Classifier) ClassOption.cliStringToObject(arguments[0], Classifier.class, null);
        var stream = new ArffFileStream(arguments[1], -1);
        int delay = Integer.parseInt(arguments[2]), judged = 0, wrong = 0;
        learner.prepareForUse();
        learner.setModelContext(stream.getHeader());
        var histories = new ArrayList<List<Integer>>();
        if (learner instanceof SAMkNN) {
            for (var name : List.of("stmHistory", "ltmHistory", "cmHistory")) {
                var field = SAMkNN.class.getDeclaredField(name);
                field.setAccessible(true);
                histories.add((List<Integer>) field.get(learner));
            }
        }
        var rows = new ArrayDeque<Instance>();
        var scores = new ArrayDeque<Integer>();
        for (int row = 0; stream.hasMoreInstances(); row++) {
            Instance instance = stream.nextInstance().getData();
            int guess = Utils.maxIndex(learner.getVotesForInstance(instance));
            for (var history : histories) scores.add(history.remove(history.size() - 1));
            if (row > delay) {
                judged++;
                if (guess != (int) instance.classValue()) wrong++;
            }
            rows.add(instance);
            if (rows.size() > delay) {
                for (var history : histories) history.add(scores.remove());
                learner.trainOnInstance(rows.remove());
            }
        }
        System.out.println((double) wrong / judged);
    }
}
