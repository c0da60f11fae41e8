"""A fleet's results in the pictures of the reports. It runs in a worker."""

from tamis.pipeline.recipe import Recipe
from tamis.server.merging import Leaves, Merger


class Drawer(Merger):
    """A merger that can also draw."""

    def picture(self, leaves: Leaves, recipe: Recipe) -> str:
        """Return the fleet's results as HTML."""
        from tamis.pictures.markup import serialise, tag, to_html

        found = self.results(leaves, recipe, exact=False)
        warnings = (
            serialise(tag("p", f"Lineage {id[:8]} is left out: {cause}", "warning"))
            for id, cause in found["left_out"].items()
        )
        return "".join([*warnings, *map(to_html, found["miners"])])
