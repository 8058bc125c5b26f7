"""Charges the order on standard input. The exit status tells `bezoar run` what to do."""

import json
import os
import sqlite3
import sys

INVALID, TRANSIENT = 65, 75

try:
    order = json.load(sys.stdin.buffer)
    order_id, cents = order["id"], order["cents"]
    if not isinstance(order_id, str) or type(cents) is not int or cents <= 0:
        raise ValueError("want an ID and a positive amount")
except (ValueError, KeyError, TypeError) as error:
    print(f"bad order: {error}", file=sys.stderr)  # `bezoar show` prints this
    sys.exit(INVALID)

try:
    with sqlite3.connect(os.environ.get("CHARGES_DB", "charges.db")) as db:
        db.execute("CREATE TABLE IF NOT EXISTS charges (id TEXT PRIMARY KEY, cents INTEGER)")
        # A message can come twice, and must be charged once.
        db.execute("INSERT OR IGNORE INTO charges VALUES (?, ?)", (order_id, cents))
except sqlite3.OperationalError as error:  # locked, or out of reach
    print(f"database: {error}", file=sys.stderr)
    sys.exit(TRANSIENT)
