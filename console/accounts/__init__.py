"""Sign-in links, API tokens and the settings of django-allauth."""
