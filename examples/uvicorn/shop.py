"""Prices orders. uvicorn runs it on uvloop when that is installed."""

import asyncio
import os
import secrets

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

API_KEY = os.environ["API_KEY"]
TAX_PERCENT = int(os.environ["TAX_PERCENT"])

app = FastAPI()


class Order(BaseModel):
    key: str
    cents: list[int]


class Quote(BaseModel):
    total: int


@app.get("/ready")
async def ready() -> dict[str, str]:
    return {"loop": type(asyncio.get_running_loop()).__module__}


# FastAPI runs a handler that is not async on its thread pool.
@app.post("/quote")
def quote(order: Order) -> Quote:
    if not secrets.compare_digest(order.key.encode(), API_KEY.encode()):
        raise HTTPException(status_code=403)
    return Quote(total=sum(order.cents) * (100 + TAX_PERCENT) // 100)
