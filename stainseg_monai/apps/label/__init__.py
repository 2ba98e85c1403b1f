"""The MONAI Label app. Only `server`, `main`, `tasks` and `datastore` need MONAI Label itself."""
