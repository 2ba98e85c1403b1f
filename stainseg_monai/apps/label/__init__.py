"""The MONAI Label app. Only `server`, `main`, `routes`, `page` and `tasks` need MONAI Label itself."""
