"""From buses between instances to the one that holds the others back."""
