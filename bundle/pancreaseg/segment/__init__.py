"""The one inference path: a state, the steps over it, and the inferer that runs them."""
