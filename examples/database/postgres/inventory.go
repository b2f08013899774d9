package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

type ownership int

const (
	absent ownership = iota
	ours
	foreign
)

// inventory is what a server has under a claim's names.
type inventory struct {
	role, database, draft ownership
	oid                   int64
	// renamedTo is the name of the claim's database if someone has changed it.
	renamedTo string
}

// A database needs both proofs. Its owner can write any comment on it, and an
// administrator can give the role a database that was there before.
const inventoryQuery = `
	WITH role AS (
		SELECT oid, shobj_description(oid, 'pg_authid') IS NOT DISTINCT FROM $3 AS marked
		FROM pg_roles WHERE rolname = $1::text
	), db AS (
		SELECT oid, datname::text AS name,
			datdba IN (SELECT oid FROM role WHERE marked) AS owned,
			shobj_description(oid, 'pg_database') IS NOT DISTINCT FROM $3 AS marked
		FROM pg_database WHERE datname IN ($1::text, $2::text) OR datdba IN (SELECT oid FROM role)
	)
	SELECT
		(SELECT marked FROM role),
		(SELECT owned AND marked FROM db WHERE name = $1),
		(SELECT owned FROM db WHERE name = $2),
		coalesce((SELECT oid::bigint FROM db WHERE name = $1), 0),
		coalesce((SELECT min(name) FROM db WHERE owned AND marked AND name NOT IN ($1, $2)), '')`

func takeInventory(ctx context.Context, conn *pgx.Conn, c Claim) (have inventory, err error) {
	var role, database, draft *bool
	err = conn.QueryRow(ctx, inventoryQuery, c.Name, c.draft(), c.Mark).Scan(&role, &database, &draft, &have.oid, &have.renamedTo)
	if err != nil {
		return have, fmt.Errorf("look for %q: %w", c.Name, err)
	}
	have.role, have.database, have.draft = ownershipOf(role), ownershipOf(database), ownershipOf(draft)
	return have, nil
}

func ownershipOf(proven *bool) ownership {
	switch {
	case proven == nil:
		return absent
	case *proven:
		return ours
	default:
		return foreign
	}
}
