"""A Django site in one file, which greets by name."""

import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.template import engines
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    SECRET_KEY=os.environ["SECRET_KEY"],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)


def ready(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok")


def greet(request: HttpRequest, name: str) -> HttpResponse:
    page = engines["django"].from_string("Hello, {{ name|title }}, from worker {{ pid }}")
    return HttpResponse(page.render({"name": name, "pid": os.getpid()}))


urlpatterns = [path("ready", ready), path("hello/<name>", greet)]
application = get_wsgi_application()
