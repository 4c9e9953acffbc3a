# Copies the archive to S3, or to anything that speaks it, as it changes. See docs/backup.md.
# It needs Litestream 0.5.17 or later, and a Python with SQLite 3.51.3 or later, 3.50.7 or 3.44.6,
# which have the fix of SQLite's WAL-reset bug.
# Litestream fills in the variables, and reads its keys from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.

dbs:
  # The archive alone. The journal has clients' credentials, and nothing that a restore needs.
  # SQLite's own checkpoints stay on, so that its log cannot grow without end while Litestream is stopped. Litestream
  # advises against them only at tens of thousands of commits a second, and the archive takes its writes in batches.
  - path: ${CORTEX_DATA_DIR}/supervisor/archive.sqlite
    # This wait comes on top of sync-interval. It costs a look at a local file, and no request.
    monitor-interval: 100ms
    busy-timeout: 5s
    replica:
      url: ${REPLICA_URL}
      region: ${REPLICA_REGION}
      # Empty for Amazon's S3.
      endpoint: ${REPLICA_ENDPOINT}
      sync-interval: 1s

# What `history purge` erases stays in the replica for about this long.
snapshot:
  interval: 24h
  retention: 168h
