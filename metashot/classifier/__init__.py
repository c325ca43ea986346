"""A classifier of a user's own photos: fitting, judging its trustworthiness, labelling, and exporting."""
