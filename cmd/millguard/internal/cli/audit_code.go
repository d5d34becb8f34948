package cli

import (
	"github.com/spf13/cobra"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
	"github.com/millguard/millguard/cmd/millguard/internal/audit/codeaudit"
)

func newAuditCode() *cobra.Command {
	var cfg codeaudit.Config
	cmd := &cobra.Command{
		Use:   "code [PACKAGE...]",
		Short: "List the consumers in Go packages, and say which are guarded",
		Long: "Lists the consumers on Watermill, RabbitMQ, Kafka, NATS, Redis streams, Google Pub/Sub, SQS, Lambda, asynq and River,\n" +
			"with each one's topic, its guard's checks and any hint that it does something irreversible. A client that it does\n" +
			"not know is shown as not checked. The default is ./... and it needs the go command.\n\n" +
			"It exits 1 for a package that does not load, and for a consumer that is neither guarded nor marked with\n\n" +
			"  //millguard:low-stakes REASON",
		Example: "  millguard audit code ./...\n  millguard audit code ./... --sarif audit.sarif --expect audit.yaml",
	}
	cmd.Flags().StringVar(&cfg.Tags, "tags", "", "build `TAGS`, separated by commas")
	return auditCommand(cmd, func(cmd *cobra.Command, args []string) (*audit.Source, error) {
		if cfg.Patterns = args; len(args) == 0 {
			cfg.Patterns = []string{"./..."}
		}
		return codeaudit.Audit(cmd.Context(), cfg)
	})
}
