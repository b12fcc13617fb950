package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"outboxd/internal/testkit"
)

func startCompare(t *testing.T, s *testkit.Stack, args ...string) *testkit.Process {
	t.Helper()
	process := s.Command(append([]string{"compare"}, args...)...).Start(t)
	process.WaitLog("watching for new events")
	return process
}

func expectCompare(t *testing.T, process *testkit.Process, status int, parts ...string) {
	t.Helper()
	if got := process.Wait(); got != status {
		t.Fatalf("compare exited with %d, want %d", got, status)
	}
	for _, part := range parts {
		process.WaitLog(part)
	}
}

func TestCompareFindsEachKindOfDifference(t *testing.T) {
	t.Parallel()
	// A broker of its own, or the search for a misrouted event would read other tests' topics.
	s := testkit.NewStack(t, testkit.Options{
		ReadOnly: true, Kafka: &testkit.KafkaOptions{Version: testkit.Embedded},
		Config: `outboxes: [{columns: {type: ""}, format: {value: json, expand_json: true}}]`,
	})
	s.Kafka.CreateTopic(s.Topic("Order"), 2, nil)
	s.Kafka.CreateTopic(s.Topic("Other"), 2, nil)
	producer := s.Kafka.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	produce := func(id string, change func(*kgo.Record)) {
		record := &kgo.Record{
			Topic: s.Topic("Order"), Partition: 1, Key: []byte("abc"), Value: []byte(`{"b":1.0E2,"a":9007199254740993}`),
			Headers: []kgo.RecordHeader{{Key: "__debezium.context.taskId", Value: []byte("0")}, {Key: "id", Value: []byte(id)}},
		}
		change(record)
		testkit.Must(t, producer.ProduceSync(t.Context(), record).FirstErr())
	}
	unchanged := func(*kgo.Record) {}
	changes := []func(*kgo.Record){
		unchanged,
		func(r *kgo.Record) { r.Topic = s.Topic("Other") },
		func(r *kgo.Record) { r.Partition = 0 },
		func(r *kgo.Record) { r.Key = []byte(`"abc"`) },
		func(r *kgo.Record) { r.Headers[1].Value = fmt.Appendf(nil, "%q", r.Headers[1].Value) },
		func(r *kgo.Record) { r.Value = []byte(`{"b":100,"a":9007199254740992}`) },
		func(r *kgo.Record) { r.Value = nil },
		func(r *kgo.Record) { r.Headers[1].Value = []byte("another") },
		unchanged,
	}

	process := startCompare(t, s, "--json", "--wait", "2s", "--events", fmt.Sprint(len(changes)+1))
	for _, change := range changes {
		produce(s.Insert("Order", "abc", `{"a": 9007199254740993, "b": 100}`), change)
	}
	s.Insert("no topic", "abc", "{}")
	expectCompare(t, process, 1)

	var report struct {
		Same        int
		Differences map[string]int
		Others      int `json:"other_records"`
	}
	testkit.Must(t, json.Unmarshal([]byte(process.Stdout()), &report))
	want := map[string]int{"topic": 1, "partition": 1, "key": 1, "headers": 1, "value": 2, "missing": 1, "extra": 1, "bad_event": 1}
	if report.Same != 2 || report.Others != 1 || !maps.Equal(report.Differences, want) {
		t.Errorf("got %+v, want 2 the same, 1 other and %v", report, want)
	}
	s.DB.WaitTrue("SELECT count(*) = 0 FROM pg_replication_slots WHERE database = current_database()")
	if published, state := len(s.Records()), s.Kafka.Records(s.StateTopic()); published != len(changes) || len(state) > 0 {
		t.Errorf("compare wrote to Kafka: %d events and %d states", published-len(changes), len(state))
	}
}

func TestCompareFailsOnRecordsThatOnlyDebeziumWrites(t *testing.T) {
	t.Parallel()
	// Records are written as id@connector. The sample's ids are 1 and 2.
	for name, c := range map[string]struct {
		records, flags string
		status         int
		output         string
	}{
		"extra":           {"1@a 7@a 2@a", "", 1, "extra: 1"},
		"unnamed":         {"1@ 7@ 2@", "", 1, `id "7"`},
		"shared topics":   {"1@ 7@ 2@", "--shared-topics", 0, "other producers among them: 1"},
		"other producers": {"1@a 7@b 8@ @a 2@a", "", 0, "other producers among them: 3"},
		"both ends":       {"0@a 1@a 2@a 3@a", "", 0, "2 the same"},
		"restarts":        {"1@a 0@a 1@a 2@a 3@a 2@a", "", 0, "2 the same"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testkit.NewStack(t, testkit.Options{
				Schema: `CREATE TABLE outbox (id int, aggregatetype text, aggregateid text, payload text); CREATE PUBLICATION outboxd FOR TABLE outbox`,
				Config: "outboxes: [{table: outbox}]",
			})
			s.Kafka.CreateTopic(s.Topic("Order"), 1, nil)
			process := startCompare(t, s, strings.Fields("--events 2 "+c.flags)...)
			var records []*kgo.Record
			for text := range strings.FieldsSeq(c.records) {
				record := &kgo.Record{Topic: s.Topic("Order"), Key: []byte("k"), Value: []byte("v")}
				id, connector, _ := strings.Cut(text, "@")
				for key, value := range map[string]string{"id": id, "__debezium.context.connectorLogicalName": connector} {
					if value != "" {
						record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
					}
				}
				records = append(records, record)
			}
			testkit.Must(t, s.Kafka.Client().ProduceSync(t.Context(), records...).FirstErr())
			s.DB.Exec(`INSERT INTO outbox SELECT i, 'Order', 'k', 'v' FROM generate_series(1, 3) i`)
			expectCompare(t, process, c.status, c.output)
		})
	}
}

func TestCompareTellsApartOutboxesThatShareIDs(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{
		Schema: `CREATE TABLE a (id serial, aggregatetype text, aggregateid text, payload text); CREATE TABLE b (LIKE a)`,
		Config: "outboxes: [{table: a}, {table: b}]",
	})
	s.Stream()
	process := startCompare(t, s, "--events", "100")
	s.DB.Exec(`INSERT INTO a SELECT i, 'Order', 'a' || i, 'a' FROM generate_series(1, 50) i;
		INSERT INTO b SELECT i, 'Order', 'b' || i, 'b' FROM generate_series(1, 50) i`)
	expectCompare(t, process, 0, "100 events: 100 the same")
}

func TestCompareProvesNothingWithoutEvents(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{})
	s.Run("compare").Expect(2, "CREATE PUBLICATION")
	s.DB.Exec("CREATE PUBLICATION outboxd FOR ALL TABLES")
	s.Run("compare", "--duration", "100ms").Expect(1, "nothing was compared")

	startCompare(t, s).Kill()
	s.DB.WaitTrue("SELECT count(*) = 0 FROM pg_replication_slots WHERE database = current_database()")
}
