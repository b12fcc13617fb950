package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"

	"outboxd/internal/testkit"
)

// emitted is a WAL message for the key k.
func emitted(transactional bool, prefix, id, payload string) string {
	return fmt.Sprintf(`SELECT pg_logical_emit_message(%t, '%s', '{"id": "%s", "aggregatetype": "Order", "aggregateid": "k", "payload": %s}');`,
		transactional, prefix, id, payload)
}

func TestMessagesAreAnOutboxWithoutATable(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Schema: "SELECT", Config: "outboxes: [{message_prefix: [outbox, legacy]}]"})
	relay := s.Stream()
	const untouched = `{ "b":1e400,  "a" : "\u00e9", "a":0.10 }`
	commitEach(s,
		emitted(true, "outbox", "1", untouched),
		"BEGIN;"+emitted(true, "outbox", "x", "0")+emitted(false, "outbox", "y", "0")+"ROLLBACK",
		"BEGIN; SAVEPOINT s;"+emitted(true, "outbox", "z", "0")+"ROLLBACK TO s;"+emitted(true, "legacy", "2", "2")+"COMMIT",
		emitted(true, "outbox2", "other", "0")+emitted(false, "other", "other", "0"))
	expectPayloads(t, s, untouched, "2")
	relay.WaitLog("non-transactional")
	relay.WaitMetric("outboxd_nontransactional_messages_total", func(n float64) bool { return n == 1 })
	relay.Stop()

	s.DB.Exec(`SELECT pg_logical_emit_message(true, 'outbox', '\xff00'::bytea);` + emitted(true, "outbox", "3", "3"))
	relay = s.Start()
	relay.WaitState("halted", "not a JSON object", "outboxd skip --id ''")
	s.Run("skip", "--id", "").Expect(0)
	expectPayloads(t, s, untouched, "2", "3")
	relay.Stop()

	// Another prefix is no other outbox; one fewer is a removal.
	s.Configure("outboxes: [{message_prefix: [new, legacy, outbox]}]")
	s.DB.Exec(`UPDATE outboxd_quarantine SET columns = (SELECT jsonb_object_agg(key, '{"id": "4", "aggregatetype": "Order", "aggregateid": "k", "payload": 4}'::text)
		FROM jsonb_each(columns))`)
	s.Run("quarantine", "retry", "--id", "").Expect(0)
	relay = s.Stream()
	s.WaitRecords(4)
	s.DB.Exec(emitted(true, "new", "5", "5"))
	expectPayloads(t, s, untouched, "2", "3", "4", "5")
	relay.Stop()
	s.Configure("outboxes: [{message_prefix: [legacy, outbox]}]")
	s.Start().WaitState("halted", "--forget-removed")
}

func TestMessagesSurviveKills(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Schema: "SELECT", Config: "delivery: exactly_once\noutboxes: [{message_prefix: outbox}]"})
	load := s.NewWorkload(testkit.WorkloadOptions{Emit: `SELECT pg_logical_emit_message(true, 'outbox',
		jsonb_build_object('id', id, 'aggregatetype', route, 'aggregateid', key, 'type', type, 'payload', payload)::text) FROM event`})
	relay := s.Stream()
	load.Start()
	for range 2 {
		load.WaitCommits(20)
		relay.Kill()
		relay = s.Stream()
	}
	load.Stop()
	s.WaitConfirmed()
	expectNoDuplicates(t, load)
}

const (
	twoTables = `CREATE TABLE outbox ` + numberedColumns + `;
		CREATE TABLE "Bill ""ing" (n serial, account text DEFAULT 'k', body text, sent timestamp);`
	billingOutbox = `{table: '"Bill ""ing"', topic: "${PREFIX}Order", columns: {id: n, key: account, payload: body, published: sent}}`
)

func billed(payload string) string {
	return `INSERT INTO "Bill ""ing" (body) VALUES ('` + payload + `');`
}

func TestOutboxesShareASlotInCommitOrder(t *testing.T) {
	t.Parallel()
	s := testkit.NewStack(t, testkit.Options{Schema: twoTables + numbered("outbox", 1) + ";" + billed("2")})
	relay := s.Stream()
	s.WaitRecords(1)
	relay.Stop()

	s.Configure("outboxes: [{}, {message_prefix: outbox}, " + billingOutbox + "]")
	s.Stream()
	expectPayloads(t, s, "1", "2") // the added table alone has a snapshot

	slow := s.DB.Connect()
	_, err := slow.Exec(t.Context(), "BEGIN;"+billed("6")+numbered("outbox", 7))
	testkit.Must(t, err)
	s.DB.Exec(numbered("outbox", 3) + ";" + emitted(true, "outbox", "4", "4") + billed("5"))
	_, err = slow.Exec(t.Context(), "COMMIT")
	testkit.Must(t, err)
	expectPayloads(t, s, "1", "2", "3", "4", "5", "6", "7")
}

func TestPollReadsSeveralTablesAndTheirChildren(t *testing.T) {
	t.Parallel()
	s := polledStack(t, testkit.Options{
		Schema: twoTables + `ALTER TABLE outbox ADD done timestamptz; CREATE TABLE child (extra int) INHERITS (outbox)`,
		Config: "outboxes: [{order_by: id, columns: {published: done}}, " + billingOutbox + "]",
	})
	commitEach(s, numbered("outbox", 3), numbered("child", 2), numbered("outbox", 1))
	s.Stream()
	s.DB.WaitTrue("SELECT bool_and(done IS NOT NULL) FROM outbox")
	s.DB.Exec(billed("4"))
	s.DB.WaitTrue(`SELECT sent IS NOT NULL FROM "Bill ""ing"`)
	expectPayloads(t, s, "1", "2", "3", "4")
}

func TestCloudEventsRecipeIsReadByTheSDK(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../docs/configuration.md")
	testkit.Must(t, err)
	_, section, _ := strings.Cut(string(manual), "### CloudEvents")
	recipe := strings.TrimPrefix(strings.Split(section, "```")[1], "yaml")
	s := testkit.NewStack(t, testkit.Options{Schema: polledTable, Config: recipe})
	s.Stream()
	id := s.Insert("Order", "42", `{"total": 10.50}`)
	record := s.WaitRecords(1)[0]

	consumed := &sarama.ConsumerMessage{Topic: record.Topic, Key: record.Key, Value: record.Value}
	for _, header := range record.Headers {
		consumed.Headers = append(consumed.Headers, &sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
	}
	message := cekafka.NewMessageFromConsumerMessage(consumed)
	event, err := binding.ToEvent(t.Context(), message)
	testkit.Must(t, err)
	testkit.Must(t, event.Validate())
	var data struct{ Total float64 }
	testkit.Must(t, event.DataAs(&data))
	written := testkit.Value[time.Time](s.DB, "SELECT created_at FROM outbox")
	if message.ReadEncoding() != binding.EncodingBinary || event.ID() != id || event.Type() != "Changed" || event.Source() != "/shop/orders" ||
		event.Subject() != "42" || !event.Time().Equal(written) || data.Total != 10.5 {
		t.Fatalf("got %v", event)
	}
}
