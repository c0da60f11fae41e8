"""Tables in the forms that users hand over, and their columns as features."""
