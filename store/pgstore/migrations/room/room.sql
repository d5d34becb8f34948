-- This adds to version 1, and leaves its number alone: the first release refuses any other, and must be able to start.
-- internal/backend/room.go states the rules and the figures.

-- Every writer locks its shelf first. The locks that follow keep out no reader, so there is no deadlock with workers.
LOCK TABLE shelves IN EXCLUSIVE MODE;

-- A letter has a weight if it is trusted, when its sender is empty, if it is blocked, when that is "!", or if it is held for
-- a sender. Triggers keep the sums of the weights, whichever release changes a letter.
CREATE TABLE letter_weights (
  letter bigint PRIMARY KEY REFERENCES letters ON DELETE CASCADE,
  bytes  bigint NOT NULL,
  guard  text COLLATE "C" NOT NULL,
  sender bytea NOT NULL
);

CREATE TABLE letter_accounts (
  guard   text COLLATE "C",
  sender  bytea,
  letters bigint NOT NULL,
  bytes   bigint NOT NULL,
  PRIMARY KEY (guard, sender)
);

-- Workers that are running were granted only the tables that there were.
DO $$
DECLARE
  g record;
BEGIN
  FOR g IN
    SELECT a.privilege_type, CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
    FROM pg_catalog.pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a WHERE c.oid = 'letters'::regclass
  LOOP
    EXECUTE format('GRANT %s ON letter_weights, letter_accounts TO %s', g.privilege_type, g.grantee);
  END LOOP;
END $$;

CREATE FUNCTION content_cost(_head bytea, _body bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT (length(_head)::bigint + length(_body)) * 5 / 4
$$;

CREATE FUNCTION letter_cost(_guard text, _head bytea, _body bytea, _subjects bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT content_cost(_head, _body) + 1024 + 8 * length(_guard) + _subjects * (320 + 2 * length(_guard))
    + CASE WHEN _guard LIKE '%#held' THEN 1024 ELSE 0 END
$$;

WITH weighed AS MATERIALIZED (
  SELECT serial, guard, charge, letter_cost(guard, head, body, (SELECT count(*) FROM subjects WHERE letter = serial)) AS cost FROM letters
), trusted AS (
  INSERT INTO letter_weights SELECT serial, cost, guard, '' FROM weighed WHERE charge IS NULL
), recharged AS (
  UPDATE letters l SET charge = w.cost FROM weighed w WHERE l.serial = w.serial AND w.charge IS NOT NULL
)
UPDATE shelves s SET quota_bytes = n.bytes
FROM (SELECT guard, sum(cost) AS bytes FROM weighed WHERE charge IS NOT NULL GROUP BY 1) n WHERE s.guard = n.guard;
INSERT INTO letter_accounts SELECT guard, sender, count(*), sum(bytes) FROM letter_weights GROUP BY 1, 2;

CREATE FUNCTION book_weight() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  IF TG_OP = 'DELETE' THEN
    UPDATE letter_accounts SET letters = letters - 1, bytes = bytes - OLD.bytes WHERE guard = OLD.guard AND sender = OLD.sender;
    DELETE FROM letter_accounts WHERE guard = OLD.guard AND sender = OLD.sender AND letters = 0;
  ELSE
    INSERT INTO letter_accounts AS a VALUES (NEW.guard, NEW.sender, (TG_OP = 'INSERT')::integer, NEW.bytes - coalesce(OLD.bytes, 0))
    ON CONFLICT (guard, sender) DO UPDATE SET letters = a.letters + excluded.letters, bytes = a.bytes + excluded.bytes;
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER book_weight AFTER INSERT OR UPDATE OR DELETE ON letter_weights FOR EACH ROW EXECUTE FUNCTION book_weight();

-- resize_letter leaves the charge alone if the statement has changed it, or if it is only that of padding.
CREATE FUNCTION resize_letter() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  growth bigint := content_cost(NEW.head, NEW.body) - content_cost(OLD.head, OLD.body);
  whose bytea;
BEGIN
  UPDATE letter_weights SET bytes = bytes + growth WHERE letter = OLD.serial RETURNING sender INTO whose;
  IF NEW.charge = OLD.charge AND growth <> 0 AND whose IS DISTINCT FROM '' THEN
    NEW.charge := OLD.charge + growth;
    UPDATE shelves SET quota_bytes = quota_bytes + growth WHERE guard = OLD.guard;
  END IF;
  RETURN NEW;
END $$;
CREATE TRIGGER resize_letter BEFORE UPDATE OF head, body ON letters FOR EACH ROW EXECUTE FUNCTION resize_letter();

CREATE FUNCTION trim_expiries() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  DELETE FROM history WHERE guard = NEW.guard AND note = '' AND at <= (
    SELECT at FROM (
      SELECT at, sum(256 + 40 * cardinality(letters)) OVER (ORDER BY at DESC) AS cost FROM history WHERE guard = NEW.guard AND note = ''
    ) newest WHERE cost > 1048576 LIMIT 1);
  RETURN NULL;
END $$;
CREATE TRIGGER trim_expiries AFTER INSERT ON history FOR EACH ROW WHEN (NEW.note = '') EXECUTE FUNCTION trim_expiries();

-- within_share reports whether a sender may hold more letters (1 or 0) and bytes. _sender may be null.
CREATE FUNCTION within_share(_guard text, _sender bytea, _letters integer, _bytes bigint, _quota_letters numeric, _quota_bytes numeric)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM letter_accounts a JOIN shelves s USING (guard)
    WHERE guard = _guard AND a.sender = _sender AND _sender <> '' AND a.letters + _letters > 1 AND (
      4 * (a.bytes + _bytes) > 3 * (_quota_bytes - s.quota_bytes + a.bytes)
      OR (_letters > 0 AND a.letters >= 64 AND 4 * a.letters >= 3 * (_quota_letters - s.quota_letters + a.letters))));
END $$;

-- put_weighed is put_letter with padding, a budget and a sender, any of which may be 0 or empty. It returns null for a
-- trusted letter that has no room.
CREATE FUNCTION put_weighed(
  _guard text, _id bytea, _group bytea, _other bytea, _max_groups integer, _head bytea, _body bytea, _subjects bytea[],
  _unparsed boolean, _retention interval, _quota_letters bigint, _quota_bytes bigint, _padding bigint, _budget bigint, _sender bytea
) RETURNS boolean LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  at timestamptz := open_shelf(_guard, true, ARRAY[_id]);
  cost bigint := letter_cost(_guard, _head, _body, cardinality(_subjects));
  trusted boolean := _quota_letters IS NULL OR _padding > 0;
  size bigint;
  place timestamptz;
  added bigint;
BEGIN
  IF EXISTS (SELECT FROM letters WHERE guard = _guard AND id = _id) THEN
    RETURN true;
  END IF;
  IF trusted AND _budget > 0 AND EXISTS (SELECT FROM letter_accounts WHERE guard = _guard AND sender = '' AND bytes >= _budget) THEN
    RETURN NULL;
  END IF;
  IF _sender = '!' THEN
    IF (SELECT coalesce(sum(letters), 0) >= _quota_letters OR coalesce(sum(bytes), 0) + cost > _quota_bytes
        FROM letter_accounts WHERE guard = _guard AND sender = _sender) THEN
      PERFORM count_dropped(_guard);
      RETURN false;
    END IF;
  ELSIF _quota_letters IS NOT NULL THEN
    size := CASE WHEN trusted THEN _padding ELSE cost END;
    UPDATE shelves SET quota_letters = quota_letters + 1, quota_bytes = quota_bytes + size
    WHERE guard = _guard AND quota_letters < _quota_letters AND quota_bytes + size <= _quota_bytes
      AND within_share(_guard, _sender, 1, size, _quota_letters, _quota_bytes);
    IF NOT FOUND THEN
      IF NOT trusted THEN
        PERFORM count_dropped(_guard);
      END IF;
      RETURN false;
    END IF;
  END IF;
  IF _unparsed THEN
    UPDATE shelves SET unparsed = unparsed + 1 WHERE guard = _guard;
  END IF;
  place := tick(_guard);
  INSERT INTO letters (guard, id, group_name, head, body, stored, expires, unparsed, charge)
  VALUES (_guard, _id, join_group(_guard, _group, _other, _max_groups), _head, _body, place, at + _retention, _unparsed, size)
  RETURNING serial INTO added;
  INSERT INTO subjects SELECT DISTINCT added, _guard, unnest(_subjects), place;
  IF trusted OR _sender <> '' THEN
    INSERT INTO letter_weights VALUES (added, cost - CASE WHEN trusted THEN coalesce(size, 0) ELSE 0 END, _guard, _sender);
  END IF;
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION put_letter(
  _guard text, _id bytea, _group bytea, _other bytea, _max_groups integer, _head bytea, _body bytea, _subjects bytea[],
  _unparsed boolean, _retention interval, _quota_letters bigint, _quota_bytes bigint
) RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  RETURN put_weighed(_guard, _id, _group, _other, _max_groups, _head, _body, _subjects, _unparsed, _retention,
    _quota_letters, _quota_bytes, 0, 0, '');
END $$;

-- configure is set_config, which pins RDS Proxy where a statement calls it directly. It must have no SET clause, or what
-- it sets could end with the call.
CREATE FUNCTION configure(_name text, _value text, _local boolean) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_catalog.set_config(_name, _value, _local);
END $$;

-- Where default privileges keep new functions from PUBLIC, running workers were granted only those that there were.
DO $$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN
    SELECT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
    FROM pg_catalog.pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a WHERE p.oid = 'put_letter'::regproc
  LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION content_cost, letter_cost, book_weight, resize_letter, trim_expiries, within_share, '
      'put_weighed, configure TO %s', grantee);
  END LOOP;
END $$;
