package letters_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

var sizes = [2]int{10_000, 100_000}

// shelf is a store of its own, with letters of about 500 bytes in 10 groups, each about another person.
type shelf struct {
	*desk
	custody *letter.Custody
	token   string
	console *console.Handler
}

func newShelf(b *testing.B, kind storeKind, size int) *shelf {
	s := &shelf{desk: newDesk(b, kind.open(b))}
	s.token = s.Order("order").Metadata["millguard_token"]
	s.custody = rig.Must(letter.NewCustody(rig.Name, letter.Rules{SubjectFields: []string{"/email"}, LetterRetention: day, ClaimRetention: 15 * day}, nil))
	s.check(s.custody.Register(b.Context(), s.backend()))
	s.console = rig.Must(console.New(s.store, func(*http.Request) (console.User, bool) { return console.User{Name: "ann", Rights: console.View}, true }))
	const writers = 8
	var writing sync.WaitGroup
	for first := range writers {
		writing.Go(func() {
			for i := first; i < size; i += writers {
				s.put(i, fmt.Sprintf("person-%d@example.com", i))
			}
		})
	}
	writing.Wait()
	return s
}

func (s *shelf) put(i int, email string) {
	msg := letter.Message{
		UUID: fmt.Append(nil, "order-", i), Payload: fmt.Appendf(nil, `{"amount":5,"email":%q}`, email),
		Metadata: [][2][]byte{{[]byte("millguard_token"), []byte(s.token)}},
	}
	head := letter.Head{Reason: verdict.Schema, Detail: "/" + string(rune('a'+i%10)) + " is missing", MessageID: string(msg.UUID)}
	packed := rig.Must(s.custody.Pack(letter.IDOf(rig.Name, head.Reason, msg, false), head, letter.Body{Message: msg}))
	rig.Must(s.backend().PutLetter(s.Context(), packed, day, nil))
}

// BenchmarkScale takes turns between the two sizes, so that other load falls on both alike, and reports medians.
func BenchmarkScale(b *testing.B) {
	for _, kind := range stores {
		b.Run(kind.name, func(b *testing.B) {
			shelves := [2]*shelf{newShelf(b, kind, sizes[0]), newShelf(b, kind, sizes[1])}
			compare(b, "status", shelves, nil, func(s *shelf) bool { return s.status().Letters >= sizes[0] })
			compare(b, "list", shelves, nil, func(s *shelf) bool {
				listed := 0
				for _, err := range s.client.List(s.Context(), deadletter.Filter{}, "") {
					if listed++; err != nil || listed == 50 {
						return err == nil
					}
				}
				return false
			})
			for name, page := range map[string]string{"console overview": "/", "console letters": "/letters"} {
				compare(b, name, shelves, nil, func(s *shelf) bool {
					answer := httptest.NewRecorder()
					s.console.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost"+page, nil))
					return answer.Code == http.StatusOK && strings.Contains(answer.Body.String(), "0,000")
				})
			}
			compare(b, "erase", shelves, func(s *shelf) {
				for i := range 3 {
					s.put(i, person)
				}
			}, func(s *shelf) bool {
				return rig.Must(s.client.Erase(s.Context(), deadletter.Erasure{Subject: person})).Total() == 3
			})
			if !kind.inProcess {
				measureMemory(b, shelves)
			}
		})
	}
}

func compare(b *testing.B, name string, shelves [2]*shelf, prepare func(*shelf), run func(*shelf) bool) {
	b.Run(name, func(b *testing.B) {
		var took [2][]time.Duration
		for b.Loop() {
			for i, s := range shelves {
				if prepare != nil {
					prepare(s)
				}
				start := time.Now()
				if !run(s) {
					b.Fatal("the answer is wrong")
				}
				took[i] = append(took[i], time.Since(start))
			}
		}
		median := func(i int) float64 { return float64(slices.Sorted(slices.Values(took[i]))[len(took[i])/2]) / 1000 }
		report(b, "µs", median(0), median(1))
	})
}

func report(b *testing.B, unit string, small, large float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(small, unit+"@10k")
	b.ReportMetric(large, unit+"@100k")
	b.ReportMetric(large/small, "ratio")
}

// measureMemory reports each command's peak resident memory, from one run. It asks GNU time, because a process that
// this one started itself would be charged with this one's memory.
func measureMemory(b *testing.B, shelves [2]*shelf) {
	timer, peakFile := servers.Program(b, "time"), filepath.Join(b.TempDir(), "peak")
	for _, command := range []string{"status", "list", "erase --subject person-7@example.com --yes", "erase --text nobody --yes", "drain", "export"} {
		var peaks [2]float64
		b.Run("peak of "+command, func(b *testing.B) {
			for i, s := range shelves {
				if peaks[i] > 0 {
					continue
				}
				cmd := exec.Command(timer, append([]string{"-q", "-f", "%M", "-o", peakFile, "millguard", "dlq", "--store", s.url}, strings.Fields(command)...)...)
				if err := cmd.Run(); err != nil && command != "status" {
					b.Fatal(err)
				}
				peaks[i] = rig.Must(strconv.ParseFloat(strings.TrimSpace(string(rig.Must(os.ReadFile(peakFile)))), 64)) / 1024
			}
			report(b, "MiB", peaks[0], peaks[1])
		})
	}
}
