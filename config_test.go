package millguard_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

type options = []millguard.Option

// durable is a memory store that claims to outlive the process.
type durable struct{ backend.Backend }

func (durable) Durable() bool { return true }

func TestBadConfigurationFailsInNewAndNamesTheSetting(t *testing.T) {
	r := rig.New(t, nil)
	store := millguard.WithStore(rig.Must(memstore.New()))
	verifier, discard := millguard.WithVerifier(r.Verifier), millguard.InsecureDiscardRejected()
	poison := millguard.WithPoisonTopic(&rig.Publisher{}, "poison")
	for want, opts := range map[string]options{
		"need a home":                           {},
		"an option is nil":                      {store, nil},
		"WithSchema: the argument is nil":       {store, millguard.WithSchema(nil)},
		"WithVerifier: the argument is nil":     {store, millguard.WithVerifier(nil)},
		"authz.NewVerifier":                     {store, millguard.WithVerifier(&authz.Verifier{})},
		"WithVerifier is given twice":           {store, verifier, verifier},
		"WithStore: the store is nil":           {millguard.WithStore((*memstore.Store)(nil))},
		"not made by its package's New":         {millguard.WithStore(&memstore.Store{})},
		"WithStore is given twice":              {store, store},
		"WithPolicy: the policy is nil":         {store, verifier, millguard.WithPolicy(authz.RequireScope(""))},
		"WithPolicy needs WithVerifier":         {store, millguard.WithPolicy(authz.RequireScope("s"))},
		"need a date":                           {store, millguard.WithFreshness(time.Minute)},
		"WithFreshness must be positive":        {store, verifier, millguard.WithFreshness(0)},
		"WithClockSkew":                         {store, verifier, millguard.WithClockSkew(time.Hour)},
		"WithTimestampField cannot go with":     {store, verifier, millguard.WithTimestampField("/at")},
		"WithIDField cannot go with":            {store, verifier, millguard.WithIDField("/id")},
		"WithIDField: \"id\" is not a JSON":     {store, millguard.WithIDField("id")},
		"need WithStore":                        {discard, millguard.WithIDField("/id")},
		"cannot go with WithStore":              {store, poison},
		"cannot go with InsecureDiscard":        {discard, poison},
		"needs a publisher and a topic":         {millguard.WithPoisonTopic(nil, "poison")},
		"a store that keeps dead letters":       {poison, millguard.WithLetterRetention(time.Hour)},
		"WithLetterRetention must be at most":   {store, millguard.WithLetterRetention(1<<63 - 1)},
		"WithClaimRetention: 2h0m0s is shorter": {store, verifier, millguard.WithClaimRetention(2 * time.Hour)},
		"WithClaimRetention: 360h0m0s":          {store, verifier, millguard.WithFreshness(15 * 24 * time.Hour)},
		"and the retries together":              {store, millguard.WithMaxAttempts(1 << 30)},
		"Lease must be at least":                {store, millguard.WithLease(30)},
		"WithMaxAttempts":                       {store, millguard.WithMaxAttempts(0)},
		"WithBackoff":                           {store, millguard.WithBackoff(time.Minute, time.Second)},
		"WithConcurrency":                       {store, millguard.WithConcurrency(-1)},
		"WithMaxInFlight":                       {store, millguard.WithMaxInFlight(1)},
		"WithMaxMetadata's bytes":               {store, millguard.WithMaxMetadata(1, 0)},
		"the token's own key":                   {store, verifier, millguard.InsecureAllowUnsignedMetadata(authz.TokenKey)},
		"WithLogger":                            {store, millguard.WithLogger(nil)},
		"WithObserver":                          {store, millguard.WithObserver(nil)},
	} {
		if _, err := millguard.New("g", opts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	perMinute := millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 1, Period: time.Minute})
	byFields, kind := inSequence(ordering.ByFields("/key", "/seq")), millguard.WithType("A", requiring("a"))
	for want, opts := range map[string]options{
		"WithOrder: the argument is nil":        {store, verifier, millguard.WithOrder(nil)},
		"not made by ordering.InSequence":       {store, verifier, millguard.WithOrder(&ordering.Policy{})},
		"or a policy with ordering.ByFields":    {store, inSequence()},
		"WithRateLimit need WithStore":          {discard, verifier, perMinute},
		"WithRateLimit needs WithVerifier":      {store, perMinute},
		"Per must be":                           {store, verifier, millguard.WithRateLimit(ratelimit.Limit{Messages: 1, Period: time.Minute})},
		"Messages must be from 1":               {store, verifier, millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Period: time.Minute})},
		"holds messages cannot go with":         {store, discard, byFields},
		"may be held for 24h":                   {store, verifier, perMinute, millguard.WithLetterRetention(24 * time.Hour)},
		"ordering.WithRetention: 1h0m0s":        {store, verifier, millguard.WithOrder(rig.Must(ordering.LatestWins(ordering.WithRetention(time.Hour))))},
		"WithHeldQuota needs":                   {store, millguard.WithHeldQuota(1, 1)},
		"WithBlockedQuota needs":                {store, millguard.WithBlockedQuota(1, 1)},
		"WithBlockedQuota's letters":            {store, verifier, millguard.WithBlockedQuota(0, 1)},
		"WithAmender needs":                     {store, verifier, millguard.InsecureObserve(verdict.CheckToken), millguard.WithAmender("ann", r.Key.Public())},
		"WithAmender: ":                         {store, verifier, millguard.WithAmender("ann", nil)},
		"WithLetterBudget needs":                {millguard.InsecureDiscardRejected(), millguard.WithLetterBudget(1)},
		"is given twice":                        {store, kind, kind},
		"option 2 is not one that a type":       {store, millguard.WithType("A", requiring("a"), millguard.WithMaxAttempts(1))},
		"IgnoreUnknownTypes need WithType":      {store, millguard.IgnoreUnknownTypes()},
		"WithTypeMetadata cannot go with":       {store, kind, millguard.WithTypeMetadata("k"), millguard.WithTypeField("/k")},
		"names the type must be signed":         {store, verifier, kind, millguard.InsecureAllowUnsignedMetadata("name")},
		"WithPolicy needs WithVerifier":         {store, millguard.WithType("A", millguard.WithPolicy(authz.RequireScope("s")))},
		"WithClaimRetention: 360h0m0s":          {store, verifier, millguard.WithType("A", millguard.WithFreshness(15*24*time.Hour))},
		"WithSchema, for the guard or for each": {store, millguard.Irreversible(), kind, millguard.WithType("B")},
		"remove InsecureObserve":                {store, millguard.Irreversible(), millguard.InsecureObserve(verdict.CheckSchema)},
		"is not one of the checks":              {store, millguard.InsecureObserve("shema")},
		"while the type is only observed":       {store, kind, millguard.InsecureObserve(verdict.CheckType)},
		"while de-duplication is only observed": {store, byFields, millguard.InsecureObserve(verdict.CheckDeduplication)},
		"needs ordering.AcrossIssuers":          {store, verifier, byFields, millguard.InsecureObserve(verdict.CheckToken)},
	} {
		if _, err := millguard.New("g", opts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for _, name := range []string{"", "two words", "{slot}", "-flag", strings.Repeat("n", 129)} {
		if _, err := millguard.New(name, store); err == nil {
			t.Errorf("the name %q was taken", name)
		}
	}
}

func TestIrreversibleNeedsEveryCheck(t *testing.T) {
	r, memory := rig.New(t, nil), rig.Must(memstore.New())
	store := millguard.WithStore(backend.NewHandle(durable{rig.Must(backend.Of(memory))}))
	shape := millguard.WithSchema(rig.Must(schema.Compile([]byte(rig.OrderSchema))))
	verifier, policy := millguard.WithVerifier(r.Verifier), millguard.WithPolicy(authz.RequireScope(rig.Scope))
	ungranted := millguard.WithVerifier(rig.Must(authz.NewVerifier(rig.Topic, authz.Trust("anyone", r.Key.Public()))))
	if _, err := millguard.New("g", millguard.Irreversible(), store, shape, verifier, policy); err != nil {
		t.Fatal(err)
	}
	for want, opts := range map[string]options{
		"needs WithSchema":     {store, verifier, policy},
		"needs WithVerifier":   {store, shape},
		"needs WithPolicy":     {store, shape, verifier},
		"outlives the process": {millguard.WithStore(memory), shape, verifier, policy},
		"needs WithStore":      {millguard.WithPoisonTopic(&rig.Publisher{}, "poison"), shape, verifier, policy},
		`gives "anyone" none`:  {store, shape, ungranted, policy},
		"its dead letters":     {store, shape, verifier, policy, millguard.InsecureDiscardRejected()},
	} {
		if _, err := millguard.New("g", append(opts, millguard.Irreversible())...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestCorePackagesImportNoDriver(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".", "./middleware", "./schema", "./authz", "./idempotency", "./deadletter", "./transport", "./verdict",
		"./ordering", "./ratelimit", "./safe", "./codec", "./codec/cecodec", "./guardtest").Output()
	if err != nil || !strings.Contains(string(deps), "golang-jwt") {
		t.Fatalf("go list: %v\n%s", err, deps)
	}
	for _, driver := range []string{"redis", "pgx", "aws", "kafka", "opentelemetry", "millguard/store/", "millguard/sqs", "cobra", "protobuf", "protovalidate", "cel.dev", "cloudevents"} {
		if strings.Contains(string(deps), driver) {
			t.Errorf("the core imports %s", driver)
		}
	}
}
