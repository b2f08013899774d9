// Package postgres makes and drops a database and the role that owns it, and
// touches none that it did not make. Every call is safe to repeat, also after a
// crash at any point of an earlier one.
//
// The proof of having made something is a comment on it. A role gets its comment
// in the transaction that creates it. CREATE DATABASE cannot be in a transaction,
// so a database starts under a draft name that only this claim uses, and then
// gets its comment and its real name in one.
package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrTaken means that a name belongs to something that the claim did not make.
var ErrTaken = errors.New("already exists, and was not made for this object: choose another name")

// Claim is one object's wish for a role and a database.
type Claim struct {
	// Name is that of both.
	Name string
	// Mark is their comment. No other claim may ever have the same.
	Mark string
}

func (c Claim) draft() string { return fmt.Sprintf("draft_%.16x", sha256.Sum256([]byte(c.Mark))) }

// Server is a PostgreSQL server, version 14 or later. It keeps no connection open
// between calls, and is safe for concurrent use.
type Server struct{ admin *pgx.ConnConfig }

// New returns the server that admin connects to, as a user with CREATEROLE and CREATEDB.
func New(admin *pgx.ConnConfig) *Server {
	admin = admin.Copy()
	admin.ConnectTimeout = cmp.Or(admin.ConnectTimeout, 10*time.Second)
	admin.RuntimeParams["client_encoding"] = "UTF8"
	admin.RuntimeParams["idle_session_timeout"] = "1min" // frees the lock of a client that vanished
	return &Server{admin: admin}
}

// EnsureRole makes the role if it is missing, and gives it the password.
func (s *Server) EnsureRole(ctx context.Context, c Claim, password string) error {
	hash, err := hashPassword(password, c.Mark)
	if err != nil {
		return err
	}
	return s.inspect(ctx, c, func(conn *pgx.Conn, have inventory) error {
		role := quoteName(c.Name)
		switch {
		case have.role == ours:
			// Only a superuser could read the stored hash to compare it.
			return run(ctx, conn, "set the password", "ALTER ROLE %s PASSWORD %s", role, quoteText(hash))
		case have.role == foreign:
			return fmt.Errorf("role %q %w", c.Name, ErrTaken)
		case have.database == foreign:
			// A "sameuser" rule in pg_hba.conf would let the role into it.
			return fmt.Errorf("database %q %w", c.Name, ErrTaken)
		}
		// Without the grant, only a superuser could manage a database of this role.
		return run(ctx, conn, "create the role", `
			CREATE ROLE %[1]s LOGIN PASSWORD %[2]s;
			COMMENT ON ROLE %[1]s IS %[3]s;
			GRANT %[1]s TO CURRENT_USER`, role, quoteText(hash), quoteText(c.Mark))
	})
}

// EnsureDatabase makes the database if it is missing, open to the role alone, and
// returns its OID.
func (s *Server) EnsureDatabase(ctx context.Context, c Claim) (oid int64, err error) {
	err = s.inspect(ctx, c, func(conn *pgx.Conn, have inventory) error {
		name, draft := quoteName(c.Name), quoteName(c.draft())
		switch {
		case have.database == ours:
			oid = have.oid
			return nil
		case have.database == foreign:
			return fmt.Errorf("database %q %w", c.Name, ErrTaken)
		case have.renamedTo != "":
			return fmt.Errorf("database %q was renamed to %q: rename it back, or remove its comment to get an empty one", c.Name, have.renamedTo)
		case have.role != ours:
			return fmt.Errorf("role %q is missing, or was not made for this object", c.Name)
		case have.draft != ours:
			if err := run(ctx, conn, "create the database", "CREATE DATABASE %s OWNER %s ALLOW_CONNECTIONS false", draft, name); err != nil {
				return err
			}
		}
		if err := run(ctx, conn, "name the database", `
			COMMENT ON DATABASE %[1]s IS %[2]s;
			REVOKE ALL ON DATABASE %[1]s FROM PUBLIC;
			ALTER DATABASE %[1]s RENAME TO %[3]s;
			ALTER DATABASE %[3]s ALLOW_CONNECTIONS true`, draft, quoteText(c.Mark), name); err != nil {
			return err
		}
		have, err := takeInventory(ctx, conn, c)
		oid = have.oid
		return err
	})
	return oid, err
}

// DropDatabase ends the database's sessions and drops it, if the claim made it.
func (s *Server) DropDatabase(ctx context.Context, c Claim) error {
	return s.drop(ctx, c, func(conn *pgx.Conn, have inventory) error {
		if have.draft == ours {
			if err := run(ctx, conn, "drop the unfinished database", "DROP DATABASE %s", quoteName(c.draft())); err != nil {
				return err
			}
		}
		if have.database != ours {
			return nil
		}
		return run(ctx, conn, "drop the database", "DROP DATABASE %s WITH (FORCE)", quoteName(c.Name))
	})
}

// DropRole drops the role, if the claim made it. It fails while the role owns
// anything, since that is not the claim's to drop.
func (s *Server) DropRole(ctx context.Context, c Claim) error {
	return s.drop(ctx, c, func(conn *pgx.Conn, have inventory) error {
		if have.role != ours {
			return nil
		}
		return run(ctx, conn, "drop the role", "DROP ROLE %s", quoteName(c.Name))
	})
}

func (s *Server) drop(ctx context.Context, c Claim, act func(*pgx.Conn, inventory) error) error {
	if checkName(c.Name) != nil {
		return nil // nothing can have been made under it
	}
	return s.inspect(ctx, c, act)
}

// inspect connects, and hands act what the server has for the claim.
func (s *Server) inspect(ctx context.Context, c Claim, act func(*pgx.Conn, inventory) error) error {
	if err := checkName(c.Name); err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, s.admin)
	if err != nil {
		return fmt.Errorf("connect to PostgreSQL: %w", err)
	}
	defer conn.Close(ctx)
	// The server finishes the statement of a client that has crashed. Without this
	// wait, a drop could find nothing and the statement then make it.
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock(hashtextextended($1, 0))", c.Mark); err != nil {
		return fmt.Errorf("wait for an earlier session: %w", err)
	}
	have, err := takeInventory(ctx, conn, c)
	if err != nil {
		return err
	}
	return act(conn, have)
}

// run sends statements as one transaction. These take no parameters, so args must be quoted.
func run(ctx context.Context, conn *pgx.Conn, what, format string, args ...any) error {
	const dependentObjectsStillExist = "2BP01"
	_, err := conn.Exec(ctx, fmt.Sprintf(format, args...))
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == dependentObjectsStillExist {
		return fmt.Errorf("%s: %w: %s", what, err, refusal.Detail)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
