-- @name is the table's schema and name, less the closing quote, and @plan is
-- the planner's settings. Keys are bytea, which sorts by byte in every locale.
CREATE TABLE IF NOT EXISTS @name" (
  key bytea PRIMARY KEY,
  version bigint NOT NULL,
  count bigint NOT NULL,
  value bytea
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.02);

CREATE OR REPLACE FUNCTION @name_get1"(keys bytea[]) RETURNS SETOF @name"
LANGUAGE plpgsql STABLE @plan AS $$
BEGIN
  RETURN QUERY SELECT * FROM @name" WHERE key = ANY (keys);
END $$;

CREATE OR REPLACE FUNCTION @name_range1"(low bytea, high bytea, most bigint, backwards boolean) RETURNS SETOF @name"
LANGUAGE plpgsql STABLE @plan AS $$
BEGIN
  IF backwards THEN
    RETURN QUERY SELECT * FROM @name" WHERE key >= low AND key < high ORDER BY key DESC LIMIT most;
  ELSE
    RETURN QUERY SELECT * FROM @name" WHERE key >= low AND key < high ORDER BY key LIMIT most;
  END IF;
END $$;

-- The lock is taken only once the whole commit has arrived, so a client that
-- stalls cannot block its space.
CREATE OR REPLACE FUNCTION @name_commit1"(
  space integer, new_version bigint, if_keys bytea[], if_versions bigint[],
  put_keys bytea[], put_values bytea[], delete_keys bytea[], add_keys bytea[], add_deltas bigint[]
) RETURNS boolean
LANGUAGE plpgsql @plan AS $$
BEGIN
  -- Any other level would check the conditions on a snapshot from before the lock.
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE 'default_transaction_isolation has changed since the store was opened; restart the process';
  END IF;
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  PERFORM pg_advisory_xact_lock(@lock, space);

  IF EXISTS (
    SELECT FROM unnest(if_keys, if_versions) c (key, version)
    WHERE c.version <> coalesce((SELECT t.version FROM @name" t WHERE t.key = c.key), 0)
  ) THEN
    RETURN false;
  END IF;

  DELETE FROM @name" WHERE key = ANY (delete_keys);
  INSERT INTO @name" SELECT p.key, new_version, 0, p.value FROM unnest(put_keys, put_values) p (key, value)
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value;
  INSERT INTO @name" AS t SELECT a.key, 1, a.delta, NULL FROM unnest(add_keys, add_deltas) a (key, delta)
    ON CONFLICT (key) DO UPDATE SET count = t.count + excluded.count;
  DELETE FROM @name" WHERE key = ANY (add_keys) AND count = 0;
  RETURN true;
END $$;
