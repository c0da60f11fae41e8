"""Mining many files on several cores or machines."""
