package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/verdict"
)

// openInput opens a file, or standard input for "-".
func openInput(cmd *cobra.Command, name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(name)
}

func isJSONLines(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return ext == ".jsonl" || ext == ".ndjson"
}

// readLimited returns the input's bytes. Of a longer one it returns limit+1.
func readLimited(cmd *cobra.Command, name string, limit int) ([]byte, error) {
	in, err := openInput(cmd, name)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return io.ReadAll(io.LimitReader(in, int64(limit)+1))
}

// readPayload is readLimited for a payload: one over the limit gives a too_large rejection.
func readPayload(cmd *cobra.Command, name string, limit int) ([]byte, error) {
	payload, err := readLimited(cmd, name, limit)
	if err != nil {
		return nil, err
	}
	return payload, checkSize(payload, limit)
}

func checkSize(payload []byte, limit int) error {
	if len(payload) <= limit {
		return nil
	}
	return &verdict.Rejection{Reason: verdict.TooLarge, Detail: fmt.Sprintf("the payload has more than %d bytes, which is the limit", limit)}
}

// judge prints one line for each payload: "ok", or its rejection.
type judge struct {
	cmd        *cobra.Command
	showsCause bool
	// failures, such as unreadable files, are returned once all payloads have had their turn.
	failures []error
	finding  error
}

// report prints what came of a file, or of one of its lines. It returns an outcome that is no rejection.
func (j *judge) report(file string, line int, outcome error) error {
	rejection, rejected := errors.AsType[*verdict.Rejection](outcome)
	if outcome != nil && !rejected {
		return outcome
	}
	result := struct {
		File   string         `json:"file"`
		Line   int            `json:"line,omitempty"`
		OK     bool           `json:"ok"`
		Reason verdict.Reason `json:"reason,omitempty"`
		Detail string         `json:"detail,omitempty"`
		Cause  string         `json:"cause,omitempty"`
	}{File: file, Line: line, OK: !rejected}
	text := "ok"
	if rejected {
		j.finding, result.Reason, result.Detail, text = errFinding, rejection.Reason, rejection.Detail, rejection.Error()
	}
	if rejected && j.showsCause && rejection.Err != nil {
		result.Cause, text = rejection.Err.Error(), text+" ("+rejection.Err.Error()+")"
	}
	if wantsJSON(j.cmd) {
		return printJSON(j.cmd, result)
	}
	if line > 0 {
		file += ":" + strconv.Itoa(line)
	}
	_, err := fmt.Fprintln(j.cmd.OutOrStdout(), textsafe.Printable(file+": "+text))
	return err
}

func (j *judge) result() error {
	if err := errors.Join(j.failures...); err != nil {
		return err
	}
	return j.finding
}
