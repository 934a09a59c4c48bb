"""Files to and from datasets. Nothing here knows a model."""
