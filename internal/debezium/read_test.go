package debezium

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"outboxd/internal/config"
)

var samples = []string{"connector.json", "connector.properties", "connector.yaml", "application.properties"}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryFormGivesOneConfiguration(t *testing.T) {
	forms := map[string]string{}
	for _, name := range samples {
		forms[name] = sample(t, name)
	}
	var answer struct{ Config map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(forms["connector.json"]), &answer); err != nil {
		t.Fatal(err)
	}
	answer.Config["name"] = json.RawMessage(`"orders-outbox"`)
	bare, _ := json.Marshal(answer.Config)
	forms["bare.json"] = string(bare)
	forms["several.yaml"] = "---\nkind: Secret\n---\n" + forms["connector.yaml"] + "---\n"
	forms["list.yaml"] = "kind: List\nitems:\n- " + strings.ReplaceAll(forms["connector.yaml"], "\n", "\n  ")

	savedAs := map[string]func(string) string{
		"clean": func(text string) string { return text },
		"crlf":  func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"bom":   func(text string) string { return "\ufeff\n\n" + text },
		"utf16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		},
	}
	const outbox = `topic: "{route}.events", columns: {type: ""}, headers: [{name: eventType, column: type}, {column: tenant}], format: {value: json, expand_json: true}`
	for name, text := range forms {
		for how, save := range savedAs {
			t.Run(name+"/"+how, func(t *testing.T) {
				// Without a name, as on standard input, only the content tells the form.
				result, err := Import(t.Context(), Input{Connector: read(t, save(text)), Overrides: config.Overrides{Brokers: "kafka:9092"}})
				if err != nil {
					t.Fatal(err)
				}
				wantSections(t, result, `
name: orders-outbox
postgres: {url: "postgres://relay@db:6432/shop", password: "${DB_PASSWORD}", slot: orders, publication: dbz_publication}
kafka: {brokers: ["kafka:9092"]}
outboxes: [{table: public.outbox, `+outbox+`}, {table: billing.outbox, `+outbox+`}]`)
			})
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"trailing comma": {"{\n\"a\": \"b\",\n}", "line 3 is not valid JSON"},
		"two objects":    {"{}\n{}", "line 2 is not valid JSON"},
		"list of names":  {`["a", "b"]`, "expected one object"},
		"HTTP error":     {`{"error_code":404,"message":"Connector ordres not found"}`, "ordres not found"},
		"nested value":   {`{"config": {"transforms": ["a"]}}`, "transforms holds a list"},
		"two connectors": {sample(t, "connector.yaml") + "---\n" + sample(t, "connector.yaml"), "several connectors"},
		"bad escape":     {"a=b\npassword=hunter2\\u12", "line 2"},
		"stray line":     {"CONNECT_GROUP_ID=a\nhunter2 b\n", "line 2"},
		"template":       {"kind: Template\nobjects: [{kind: KafkaConnector}]", "oc process"},
		"another sink":   {"debezium.source.connector.class=x\ndebezium.sink.type=redis", "Kafka only"},
		"too many":       {baseConnector + "transforms=" + strings.Repeat("a,", maxItems), "more than 2000"},
		"quoted values":  {`connector.class="x"`, "has quotes"},
		"too large":      {strings.Repeat("a=b\n", maxFileBytes), "larger than"},
	} {
		_, err := Read("input", strings.NewReader(c.text))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestWorkerForms(t *testing.T) {
	const login = `org.apache.kafka.common.security.scram.ScramLoginModule required username="relay" password="${dir:/etc/outboxd/secrets/user:password}";`
	for name, worker := range map[string]string{
		"properties": `
bootstrap.servers=SASL_SSL://a:9093, b:9093
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
security.protocol=SASL_SSL
sasl.mechanism=PLAIN
producer.sasl.mechanism=SCRAM-SHA-512
ssl.truststore.type=PEM
ssl.truststore.location=/etc/outboxd/secrets/ca/ca.crt
sasl.jaas.config=` + login,
		"variables": `
# Debezium's image
BOOTSTRAP_SERVERS=a:9093,b:9093
export CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE="false" # plain JSON
CONNECT_SECURITY_PROTOCOL: SASL_SSL
- "CONNECT_SASL_MECHANISM=SCRAM-SHA-512"
CONNECT_SSL_TRUSTSTORE_TYPE=PEM
CONNECT_SSL_TRUSTSTORE_LOCATION=/etc/outboxd/secrets/ca/ca.crt
CONNECT_SASL_JAAS_CONFIG='` + login + "'",
		"strimzi": `
kind: KafkaConnect
spec:
  bootstrapServers: a:9093,b:9093
  tls: {trustedCertificates: [{secretName: ca, certificate: ca.crt}]}
  authentication: {type: scram-sha-512, username: relay, passwordSecret: {secretName: user, password: password}}
  config: {value.converter.schemas.enable: false}`,
	} {
		t.Run(name, func(t *testing.T) {
			// Options without their converter's class do not count.
			connector := read(t, baseConnector+"key.converter=\nvalue.converter=\nkey.converter.schemas.enable=false")
			result, err := Import(t.Context(), Input{Connector: connector, Worker: read(t, worker)})
			if err != nil {
				t.Fatal(err)
			}
			wantSections(t, result, `
kafka:
  brokers: ["a:9093", "b:9093"]
  tls: {ca_file: /etc/outboxd/secrets/ca/ca.crt}
  sasl: {mechanism: scram-sha-512, username: relay, password_file: /etc/outboxd/secrets/user/password}
outboxes: [{table: public.outbox, columns: {type: ""}, format: {key: json_schema, value: json}}]`)
		})
	}
}

func TestWorkerSettings(t *testing.T) {
	const (
		ownValues  = "value.converter=\n"
		properties = "bootstrap.servers=k:1\n"
		strimzi    = "kind: KafkaConnect\nspec:\n  bootstrapServers: k:1\n  "
		creation   = "topic.creation.default.partitions=2\ntopic.creation.default.replication.factor=1"
	)
	for name, c := range map[string]struct{ connector, worker, want, note string }{
		"Debezium's image": {ownValues + "key.converter=", "BOOTSTRAP_SERVERS=k:1\nCONNECT_BOOTSTRAP_SERVERS=k:2\nCONNECT_KEY_CONVERTER=StringConverter\nCONNECT_VALUE_CONVERTER=JsonConverter\nVALUE_CONVERTER=StringConverter",
			"kafka: {brokers: ['k:1']}\n" + outboxWith("format: {key: json_schema}"), "CONNECT_KEY_CONVERTER was ignored"},
		"another image":     {ownValues, "CONNECT_BOOTSTRAP_SERVERS=k:1\nCONNECT_VALUE_CONVERTER=StringConverter\nVALUE_CONVERTER=JsonConverter", outboxWith(""), ""},
		"exactly once":      {"", properties + "exactly.once.source.support=enabled", "delivery: exactly_once", ""},
		"own provider":      {"name=${safe:NAME}", properties + "config.providers=safe", "name: ${NAME}", ""},
		"preparing":         {"", properties + "exactly.once.source.support=preparing", "delivery:", ""},
		"no topic creation": {creation, properties + "topic.creation.enable=false", "kafka: {brokers: ['k:1']}", "topic.creation.default.partitions"},
		"Strimzi tls": {"", strimzi + "tls: {}\n  authentication: {type: tls, certificateAndKey: {secretName: me, certificate: a.crt, key: a.key}}",
			"kafka: {brokers: ['k:1'], tls: {cert_file: /etc/outboxd/secrets/me/a.crt, key_file: /etc/outboxd/secrets/me/a.key}}", "Mount the Secret me"},
		"Strimzi oauth": {"", strimzi + "authentication: {type: oauth, clientId: relay, scope: a b, tokenEndpointUri: 'https://id.example/t', clientSecret: {secretName: me, key: s}}",
			"kafka: {brokers: ['k:1'], sasl: {mechanism: oauthbearer, token_url: 'https://id.example/t', client_id: relay, client_secret_file: /etc/outboxd/secrets/me/s, scopes: [a, b]}}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := Import(t.Context(), Input{Connector: read(t, baseConnector+c.connector), Worker: read(t, c.worker)})
			if err != nil {
				t.Fatal(err)
			}
			wantSections(t, result, c.want)
			wantNote(t, result, c.note)
		})
	}
}

func TestServerSettings(t *testing.T) {
	base := "debezium.sink.type=kafka\ndebezium.format.key=simplestring\ndebezium.format.value=simplestring\n" + strings.NewReplacer(
		"\ntransforms", "\ndebezium.transforms", "\n", "\ndebezium.source.").Replace(strings.TrimSuffix(baseConnector, "\n")) + "\n"
	const router, serializer = "debezium.transforms.outbox.", "debezium.sink.kafka.producer.value.serializer="
	const headers = "format: {headers: json_schema}"
	for settings, want := range map[string]string{
		"":                                     outboxWith(headers),
		"debezium.format.schemas.enable=false": outboxWith("format: {headers: json}"),
		router + "table.field.event.timestamp=at":                                                                     outboxWith(headers),
		router + "table.fields.additional.placement=p:partition":                                                      outboxWith(headers),
		router + "route.topic.replacement=a.$$$${routedByValue}":                                                      outboxWith(`topic: "a.{route}", ` + headers),
		serializer + "org.apache.kafka.common.serialization.StringSerializer":                                         outboxWith(headers),
		"debezium.source.topic.creation.default.partitions=2\ndebezium.source.producer.override.compression.type=lz4": "kafka:",
	} {
		result, err := Import(t.Context(), Input{Connector: read(t, base+settings)})
		if err != nil {
			t.Fatalf("%s: %v", settings, err)
		}
		wantSections(t, result, want)
	}
	_, err := Import(t.Context(), Input{Connector: read(t, base+serializer+"com.example.AvroSerializer")})
	if err == nil || !strings.Contains(err.Error(), "producer.value.serializer") {
		t.Errorf("got %v, want the serializer refused", err)
	}
	_, err = Import(t.Context(), Input{Connector: read(t, base), Worker: read(t, "bootstrap.servers=k:1")})
	if err == nil || !strings.Contains(err.Error(), "no worker") {
		t.Errorf("got %v, want the worker refused", err)
	}
}

func FuzzImport(f *testing.F) {
	for _, name := range samples {
		f.Add(sample(f, name))
	}
	f.Add(baseConnector + "transforms.outbox.route.topic.regex=([a-z]\\\\p{Lower})\\\\Q.\\\\E\ntransforms.outbox.route.topic.replacement=$12\\\\x")
	f.Fuzz(func(t *testing.T, text string) {
		source, err := Read("input", strings.NewReader(text))
		if err != nil {
			return
		}
		// Without a host, no input can make the test connect anywhere.
		if source.connector != nil {
			delete(source.connector.values, "database.hostname")
		}
		if result, err := Import(t.Context(), Input{Connector: source}); err == nil {
			sections(t, string(result.YAML))
		}
	})
}
