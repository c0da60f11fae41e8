"""What agents and servers say to each other. It is all data: nothing that is sent is run."""
