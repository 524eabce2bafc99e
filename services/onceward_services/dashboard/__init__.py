"""The dashboard, with the projections, alerts and detector that share its process."""
