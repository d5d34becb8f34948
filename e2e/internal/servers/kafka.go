package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// kafkaLauncher runs a class of Apache Kafka. .ci/install writes it.
const kafkaLauncher = "kafka-run-class"

// Kafka is RealKafka, or FakeKafka among the quick tests and on a machine without it.
func Kafka(tb testing.TB) string {
	tb.Helper()
	if useReal(kafkaLauncher) {
		return RealKafka(tb)
	}
	tb.Log("Kafka is not installed; using kfake")
	return FakeKafka(tb)
}

// FakeKafka runs kfake, franz-go's imitation of a Kafka broker, in this process, and returns its loopback address.
// It allows sessions as short as a second, so that a group soon notices a dead member.
func FakeKafka(tb testing.TB, opts ...kfake.Opt) string {
	tb.Helper()
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second)}, opts...)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

// kafkaSettings make one small node, whose groups form at once and soon notice a dead member.
const kafkaSettings = `node.id=1
process.roles=broker,controller
log.dirs=%[1]s
listeners=CLIENT://%[2]s,INTERNAL://%[3]s,CONTROLLER://%[4]s
controller.quorum.voters=1@%[4]s
controller.listener.names=CONTROLLER
inter.broker.listener.name=INTERNAL
listener.security.protocol.map=CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.session.timeout.ms=120000
log.cleaner.dedupe.buffer.size=2097152
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
`

// RealKafka starts an Apache Kafka broker, and returns the address of its listener CLIENT. Each setting is one line of
// its configuration, and replaces an earlier one. It calls itself on INTERNAL and CONTROLLER.
func RealKafka(tb testing.TB, settings ...string) string {
	tb.Helper()
	program := Program(tb, kafkaLauncher)
	java := func(args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		// A short life does not repay the optimizing compiler.
		cmd.Env = append(os.Environ(), "KAFKA_OPTS=-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.net.preferIPv4Stack=true")
		return cmd
	}
	address := func() string { return fmt.Sprint("127.0.0.1:", FreePort(tb)) }
	// Another test can take a port between its being found free and the server's start.
	for range 3 {
		dir, addr := tb.TempDir(), address()
		file := filepath.Join(dir, "server.properties")
		config := fmt.Sprintf(kafkaSettings, filepath.Join(dir, "data"), addr, address(), address()) + strings.Join(settings, "\n")
		if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
			tb.Fatal(err)
		}
		if out, err := java("kafka.tools.StorageTool", "format", "--cluster-id", "millguard-test-cluster", "--config", file).CombinedOutput(); err != nil {
			tb.Fatalf("formatting Kafka's storage: %v\n%s", err, out)
		}
		if Start(tb, java("kafka.Kafka", file), syscall.SIGKILL).prints(tb, "Kafka Server started") {
			return addr
		}
	}
	tb.Fatal("Kafka did not start")
	return ""
}
