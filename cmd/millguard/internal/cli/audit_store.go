package cli

import (
	"cmp"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
	"github.com/millguard/millguard/cmd/millguard/internal/audit/storeaudit"
)

func newAuditStore() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "store",
		Short:   "List the guards in a store, their checks, and dead letters with no alarm",
		Example: "  millguard audit store --store redis://localhost:6379",
		Args:    flagsOnly,
	}
	defineStoreFlag(cmd)
	return auditCommand(cmd, func(cmd *cobra.Command, _ []string) (*audit.Source, error) {
		flag, _ := cmd.Flags().GetString("store")
		target := "store"
		if address, err := url.Parse(strings.TrimSpace(cmp.Or(flag, os.Getenv(storeVar)))); err == nil {
			if spillsPassword(address) {
				return nil, errNotAURL
			}
			target = strings.TrimSpace(address.Host + address.Path + " " + address.Query().Get("prefix") + address.Query().Get("schema") + address.Query().Get("table"))
		}
		store, closeStore, err := openStore(cmd)
		if err != nil {
			return nil, err
		}
		defer closeStore()
		return storeaudit.Audit(cmd.Context(), store, target)
	})
}
