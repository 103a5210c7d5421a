"""What a subject sent, as figures. Nothing here uses Muntin's own counting or rules."""

Figures = dict[str, float]
