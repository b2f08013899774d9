//go:build unix

package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ctrlkit/ctrlkit/examples/database/internal/pgtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const password = `it's \ a "secret"; DROP ROLE x; --`

var shop = Claim{Name: "shop", Mark: "first"}

func serverOn(t *testing.T, pg *pgtest.Server, tracer pgx.QueryTracer) *Server {
	t.Helper()
	config, err := pgx.ParseConfig(pg.URL("admin"))
	must(t, err)
	config.Tracer = tracer
	return New(config)
}

func start(t *testing.T) (*pgtest.Server, *Server) {
	t.Helper()
	t.Parallel()
	pg := pgtest.New(t)
	return pg, serverOn(t, pg, nil)
}

func create(ctx context.Context, s *Server, c Claim) error {
	if err := s.EnsureRole(ctx, c, password); err != nil {
		return err
	}
	_, err := s.EnsureDatabase(ctx, c)
	return err
}

func drop(ctx context.Context, s *Server, c Claim) error {
	if err := s.DropDatabase(ctx, c); err != nil {
		return err
	}
	return s.DropRole(ctx, c)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func wantContents(t *testing.T, pg *pgtest.Server, want ...string) {
	t.Helper()
	if got := pg.Contents(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("the server has %q, want %q", got, want)
	}
}

func TestAnyNameStaysAName(t *testing.T) {
	pg, s := start(t)
	pg.Exec("CREATE ROLE x")
	for _, name := range []string{`a"; DROP ROLE x; --`, `a'; DROP ROLE x; --\`, "Mixed Case $1 %s\n", "current_user", strings.Repeat("é", 31) + "z"} {
		c := Claim{Name: name, Mark: "for " + name}
		must(t, create(t.Context(), s, c))
		must(t, create(t.Context(), s, c))
		wantContents(t, pg, "database "+name, "role "+name, "role x")
		_, err := pg.Login(name, password, name)
		must(t, err)
		must(t, drop(t.Context(), s, c))
		wantContents(t, pg, "role x")
	}
}

func TestANameThatWouldBecomeAnotherIsRefused(t *testing.T) {
	pg, s := start(t)
	longest := strings.Repeat("a", 63)
	must(t, create(t.Context(), s, Claim{Name: longest, Mark: "same"}))
	for _, name := range []string{"", longest + "b", strings.Repeat("é", 32), "a\x00" + longest[2:], "\xff"} {
		c := Claim{Name: name, Mark: "same"}
		wantError(t, create(t.Context(), s, c), "1 to 63 bytes")
		must(t, drop(t.Context(), s, c))
	}
	for _, name := range []string{"public", "pg_mine"} {
		c := Claim{Name: name, Mark: name}
		wantError(t, create(t.Context(), s, c), "reserved")
		must(t, drop(t.Context(), s, c))
	}
	wantContents(t, pg, "database "+longest, "role "+longest)
}

func TestWhatOthersMadeIsNeitherTakenOverNorDropped(t *testing.T) {
	pg, s := start(t)
	// The administrator would be allowed to change and drop all of these.
	admin, err := pg.Login("admin", pg.Password(), "postgres")
	must(t, err)
	for _, statement := range []string{"CREATE ROLE person LOGIN PASSWORD 'theirs'", "CREATE DATABASE legacy"} {
		_, err := admin.Exec(t.Context(), statement)
		must(t, err)
	}
	must(t, create(t.Context(), s, shop))

	for _, name := range []string{"person", "legacy", "shop", "admin", "postgres", "template1"} {
		c := Claim{Name: name, Mark: "second"}
		if err := s.EnsureRole(t.Context(), c, "mine"); !errors.Is(err, ErrTaken) {
			t.Errorf("the role %s: got %v, want ErrTaken", name, err)
		}
		if _, err := s.EnsureDatabase(t.Context(), c); err == nil {
			t.Errorf("the database %s was granted", name)
		}
		must(t, drop(t.Context(), s, c))
	}
	wantContents(t, pg, "database legacy", "database shop", "role person", "role shop")
	_, err = pg.Login("person", "theirs", "postgres")
	must(t, err)
	_, err = pg.Login("person", "theirs", "shop")
	wantError(t, err, "permission denied for database")
}

func TestADatabaseWithOnlyOneProofIsKept(t *testing.T) {
	pg, s := start(t)
	must(t, s.EnsureRole(t.Context(), shop, password))
	pg.Exec("CREATE DATABASE shop OWNER shop")
	wantError(t, create(t.Context(), s, shop), ErrTaken.Error())
	wantError(t, drop(t.Context(), s, shop), "owner of database shop")
	wantContents(t, pg, "database shop", "role shop")

	pg.Exec("ALTER DATABASE shop OWNER TO admin", "COMMENT ON DATABASE shop IS 'first'", "CREATE DATABASE "+shop.draft()+" OWNER admin")
	wantError(t, create(t.Context(), s, shop), ErrTaken.Error())
	must(t, drop(t.Context(), s, shop))
	wantContents(t, pg, "database "+shop.draft(), "database shop")
}

func TestARenamedDatabaseIsNeitherReplacedNorDropped(t *testing.T) {
	pg, s := start(t)
	must(t, create(t.Context(), s, shop))
	pg.Exec("ALTER DATABASE shop RENAME TO archive")
	wantError(t, create(t.Context(), s, shop), `renamed to "archive"`)
	wantError(t, drop(t.Context(), s, shop), "owner of database archive")
	wantContents(t, pg, "database archive", "role shop")
}

func TestOpenSessionsDoNotHoldUpADrop(t *testing.T) {
	pg, s := start(t)
	must(t, create(t.Context(), s, shop))
	session, err := pg.Login("shop", password, "shop")
	must(t, err)
	_, err = session.Exec(t.Context(), "BEGIN; CREATE TABLE orders (id int)")
	must(t, err)
	must(t, drop(t.Context(), s, shop))
	wantContents(t, pg)
}

func TestAPasswordIsSetWithoutReachingTheServer(t *testing.T) {
	pg, s := start(t)
	must(t, create(t.Context(), s, shop))
	must(t, s.EnsureRole(t.Context(), shop, "another secret"))
	for _, bad := range []string{"", "secret\n", "secret\x00", "secret é"} {
		err := s.EnsureRole(t.Context(), shop, bad)
		if wantError(t, err, "printable ASCII"); strings.Contains(err.Error(), "secret") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
	_, err := pg.Login("shop", password, "shop")
	wantError(t, err, "password authentication failed")
	_, err = pg.Login("shop", "another secret", "shop")
	must(t, err)
	if log := pg.Log(); !strings.Contains(log, "ALTER ROLE") || strings.Contains(log, "secret") {
		t.Errorf("want the statements and no password in the server's log:\n%s", log)
	}
}

// onQuery calls a function before each query.
type onQuery func(conn *pgx.Conn, sql string)

func (f onQuery) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	f(conn, data.SQL)
	return ctx
}

func (onQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestACrashBeforeAnyStatementLeaksAndWedgesNothing(t *testing.T) {
	pg, s := start(t)
	drafts := 0
	for crashAt, crashed := 1, true; crashed; crashAt++ {
		for _, resume := range []bool{true, false} {
			c, queries := Claim{Name: "shop", Mark: fmt.Sprint(crashAt, resume)}, 0
			crashing := serverOn(t, pg, onQuery(func(conn *pgx.Conn, _ string) {
				if queries++; queries == crashAt {
					must(t, conn.PgConn().Conn().Close())
				}
			}))
			err := create(t.Context(), crashing, c)
			if err == nil {
				err = drop(t.Context(), crashing, c)
			}
			if crashed = queries >= crashAt; crashed != (err != nil) {
				t.Fatalf("crash at query %d of %d: got the error %v", crashAt, queries, err)
			}
			if slices.Contains(pg.Contents(), "database "+c.draft()) {
				drafts++
			}
			if resume {
				must(t, create(t.Context(), s, c))
				wantContents(t, pg, "database shop", "role shop")
				_, err := pg.Login("shop", password, "shop")
				must(t, err)
			}
			must(t, drop(t.Context(), s, c))
			wantContents(t, pg)
		}
	}
	if drafts == 0 {
		t.Error("no crash came between creating the database and naming it")
	}
}

func TestANameTakenAtTheLastMomentIsLeftAlone(t *testing.T) {
	pg, s := start(t)
	racing := serverOn(t, pg, onQuery(func(_ *pgx.Conn, sql string) {
		if strings.Contains(sql, "RENAME TO") {
			pg.Exec("CREATE DATABASE shop OWNER admin")
		}
	}))
	wantError(t, create(t.Context(), racing, shop), "already exists")
	must(t, drop(t.Context(), s, shop))
	wantContents(t, pg, "database shop")
}

func TestADropWaitsForTheSessionThatIsStillCreating(t *testing.T) {
	pg, s := start(t)
	dropped := make(chan error, 1)
	slow := serverOn(t, pg, onQuery(func(_ *pgx.Conn, sql string) {
		if !strings.Contains(sql, "CREATE ROLE") {
			return
		}
		go func() { dropped <- drop(t.Context(), s, shop) }()
		must(t, wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			return len(dropped) > 0 || len(pg.Query("SELECT locktype FROM pg_locks WHERE NOT granted")) > 0, nil
		}))
	}))
	must(t, slow.EnsureRole(t.Context(), shop, password))
	must(t, <-dropped)
	wantContents(t, pg)
}
