package pgstore

import (
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millguard/millguard/internal/digest"
)

// migrations has a folder for each version, whose files run in the order of their names. A version that has been
// released never changes, and the next one keeps its functions working for workers that are still running. The
// folders room and lanes add to version 1 without raising it, since an earlier release refuses to start on a later version.
//
//go:embed migrations
var migrations embed.FS

const latestVersion = 1

// ErrNotMigrated says that the store's tables are missing or of an earlier version, and that [WithoutMigrations] kept
// [New] from changing that.
var ErrNotMigrated = errors.New("the store is not migrated")

// Migrate creates or upgrades the store's tables, for workers whose role may not. Of the options only [WithSchema]
// matters. Like [New], it is safe to run from several processes at once, and changes all or nothing.
func Migrate(ctx context.Context, pool *pgxpool.Pool, opts ...Option) error {
	s, err := configure(opts)
	if err == nil {
		s.migrates, s.unprepared = true, true
		s.connections, err = s.fromPool(ctx, pool)
	}
	if err == nil {
		defer s.close()
		err = s.migrate(ctx)
	}
	if err == nil {
		err = s.extend(ctx)
	}
	if err != nil {
		return fmt.Errorf("pgstore: %w", err)
	}
	return nil
}

func (s *store) migrating(ctx context.Context, work func(pgx.Tx) error) error {
	return s.withOwn(ctx, func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, work)
	})
}

// migrate only reads when the tables are up to date, so that needs no right to change them.
func (s *store) migrate(ctx context.Context) error {
	return s.migrating(ctx, func(tx pgx.Tx) error {
		version, err := s.version(ctx, tx)
		switch {
		case err != nil || version == latestVersion:
			return err
		case !s.migrates && version == 0:
			return fmt.Errorf("%w: the schema %q has no millguard tables", ErrNotMigrated, s.schema)
		case !s.migrates:
			return fmt.Errorf("%w: the schema %q is at version %d, and this release needs %d", ErrNotMigrated, s.schema, version, latestVersion)
		}
		if err := s.lockMigrations(ctx, tx); err != nil {
			return err
		}
		if version, err = s.version(ctx, tx); err != nil {
			return err
		}
		for version++; version <= latestVersion; version++ {
			record := fmt.Sprintf("INSERT INTO millguard_migrations (version) VALUES (%d);", version)
			if err := s.apply(ctx, tx, fmt.Sprint(version), record); err != nil {
				return fmt.Errorf("cannot migrate the schema %q to version %d (a role that may not can leave it to Migrate): %w", s.schema, version, err)
			}
		}
		return nil
	})
}

// startExtended lets a store that may not extend the schema work without that, as the first release does, so that an
// upgrade stops no worker and no command.
func (s *store) startExtended(ctx context.Context) error {
	if err := s.extend(ctx); err != nil && sqlState(err) != stateNoPrivilege && sqlState(err) != stateReadOnly {
		return err
	}
	if !s.weighs {
		s.logger.WarnContext(ctx, "millguard: quotas leave out indexes, padding and senders' shares until the schema's owner "+
			"calls pgstore.Migrate and this worker restarts", "schema", s.schema)
	}
	return nil
}

// extend gives version 1 the tables that count what letters cost, and then the one for lanes.
func (s *store) extend(ctx context.Context) (err error) {
	if s.weighs, err = s.add(ctx, "room", "letter_weights"); s.weighs {
		s.hasLanes, err = s.add(ctx, "lanes", "letter_lanes")
	}
	return err
}

// add applies a folder of migrations unless its table is there, and reports whether it now is.
func (s *store) add(ctx context.Context, folder, table string) (there bool, err error) {
	err = s.migrating(ctx, func(tx pgx.Tx) (err error) {
		if there, err = s.hasTable(ctx, tx, table); err != nil || there || !s.migrates {
			return err
		}
		if err := s.lockMigrations(ctx, tx); err != nil {
			return err
		}
		if there, err = s.hasTable(ctx, tx, table); err != nil || there {
			return err
		}
		if err := s.apply(ctx, tx, folder, ""); err != nil {
			return fmt.Errorf("cannot add the table %s to the schema %q: %w", table, s.schema, err)
		}
		there = true
		return nil
	})
	return there && err == nil, err
}

func (s *store) lockMigrations(ctx context.Context, tx pgx.Tx) error {
	lock := digest.Of("millguard migration 1", s.schema)
	_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", int64(binary.BigEndian.Uint64(lock[:])))
	return err
}

func (s *store) hasTable(ctx context.Context, tx pgx.Tx, name string) (there bool, err error) {
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = $2)`, s.schema, name).Scan(&there)
	return there, err
}

// version returns 0 if there are no tables, and an error if they are of a later release.
func (s *store) version(ctx context.Context, tx pgx.Tx) (version int, err error) {
	there, err := s.hasTable(ctx, tx, "millguard_migrations")
	if err == nil && there {
		err = tx.QueryRow(ctx, "SELECT coalesce(max(version), 0) FROM "+s.prefix+"millguard_migrations").Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot read the version of the schema %q: %w", s.schema, err)
	}
	if version > latestVersion {
		return 0, fmt.Errorf("a later release of millguard migrated the schema %q to version %d, and this one knows only up to %d; upgrade it",
			s.schema, version, latestVersion)
	}
	return version, nil
}

// apply runs the files of a folder of migrations, and then a last statement.
func (s *store) apply(ctx context.Context, tx pgx.Tx, folder, last string) error {
	// CREATE SCHEMA IF NOT EXISTS would need a right on the database even for a schema that is there.
	var there bool
	if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1)", s.schema).Scan(&there); err != nil {
		return err
	}
	var script []byte
	schema := pgx.Identifier{s.schema}.Sanitize()
	if !there {
		script = fmt.Appendf(script, "CREATE SCHEMA %s;\n", schema)
	}
	script = fmt.Appendf(script, "SET LOCAL search_path = %s, pg_temp;\n", schema)
	files, err := fs.Glob(migrations, "migrations/"+folder+"/*.sql")
	if err != nil {
		return err
	}
	for _, file := range files {
		part, err := migrations.ReadFile(file)
		if err != nil {
			return err
		}
		script = append(script, part...)
	}
	return tx.Conn().PgConn().Exec(ctx, string(script)+last).Close()
}
