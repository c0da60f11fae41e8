"""The data mining server of RA-UDM: it merges fleets, mines on request, and carries moving jobs."""
