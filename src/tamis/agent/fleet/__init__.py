"""An agent's side of its servers: uploads, the fleet's model, offload, comparison and moves."""
