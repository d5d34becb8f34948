package ledger_test

import (
	"cmp"
	"os/exec"
	"strings"
	"testing"

	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
)

const exampleLedger = `MEMO        CENTS     BALANCE
salary      300000    300000
rent        -120000   180000
groceries   -8450     171550
refund      1999      173549
`

func TestExamplePostsEachEntryOnceAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for kind, flag := range map[string]string{"": "", sqlsite.SQLite: "-store", sqlsite.MariaDB: "-store", sqlsite.Postgres: "-postgres"} {
		t.Run(cmp.Or(kind, "with no flag"), func(t *testing.T) {
			cmd := exec.Command("go", "run", "./examples/ledger")
			if kind != "" {
				url := sqlsite.New(t, kind)
				cmd.Args = append(cmd.Args, flag, string(url))
				defer func() {
					tables := map[string]string{sqlsite.SQLite: "SELECT name FROM sqlite_master", sqlsite.MariaDB: "SHOW TABLES",
						sqlsite.Postgres: "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"}[kind]
					rig.Equal(t, "tables left", len(sqlsite.Rows(url.DB(t), tables)), 0)
				}()
			}
			var stderr strings.Builder
			cmd.Dir, cmd.Stderr = "../..", &stderr
			out, err := cmd.Output()
			if err != nil {
				t.Fatalf("%v\n%s%s", err, out, &stderr)
			}
			events, ledger, _ := strings.Cut(string(out), "\n\n")
			rig.Equal(t, "the ledger", ledger, exampleLedger)
			for _, event := range []string{"entry-3: held order_gap", "entry-2: retry handler_failed", "entry-1: duplicate"} {
				rig.Equal(t, event+" is among\n"+events, strings.Contains(events, event), true)
			}
		})
	}
}
