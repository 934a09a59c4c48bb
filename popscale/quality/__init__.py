"""Quality control: filters, relatives and exploratory PCA."""
