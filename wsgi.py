from app.factory import app_from_environment

app = app_from_environment()
