"""Prints the positions and bytes that psycopg2 gets: CONNINFO SLOT START END [NAME=VALUE]..."""

import select
import sys

import psycopg2
from psycopg2.extras import LogicalReplicationConnection

conninfo, slot, start, end, *options = sys.argv[1:]
high, low = end.split("/")
end = int(high, 16) << 32 | int(low, 16)

cursor = psycopg2.connect(conninfo, connection_factory=LogicalReplicationConnection).cursor()
cursor.start_replication(slot, start_lsn=start, options=dict(option.split("=") for option in options))
while True:
    message = cursor.read_message()
    if message:
        print(f"{message.data_start:X} {message.wal_end:X} {message.payload!r}")
    elif cursor.wal_end >= end:
        break
    elif not select.select([cursor], [], [], 90)[0]:
        sys.exit("the stream stands still")
