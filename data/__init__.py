"""Files become labelled sets, and labelled sets become episodes. Nothing here knows a model."""
