"""The C declarations, and finding and loading libdnnl. Knows no tensors."""
