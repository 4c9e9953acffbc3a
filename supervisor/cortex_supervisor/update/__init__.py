"""The files of an update: fetching a binary, the backup, and the plan that rolls it back."""
