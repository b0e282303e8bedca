"""What a cache hit is held against: a route that does one insert."""

import os
import sys

import psycopg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Work(BaseModel):
    graph_id: str


def main() -> None:
    app = FastAPI()
    connection = psycopg.connect(os.environ["LOWTIDE_DATABASE_URL"])
    connection.execute("CREATE TABLE bare (id bigserial PRIMARY KEY, graph_id text)")

    @app.post("/v1/jobs")
    def insert(work: Work) -> Work:
        connection.execute("INSERT INTO bare (graph_id) VALUES (%s)", [work.graph_id])
        connection.commit()
        return work

    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")


if __name__ == "__main__":
    main()
