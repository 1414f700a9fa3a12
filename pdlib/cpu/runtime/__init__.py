"""What running needs: the loaded library, its threads, C handles and programs of prepared calls."""
