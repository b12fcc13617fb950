package debezium

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"outboxd/internal/config"
)

// producer returns a setting of the connector's Kafka producer.
func (t *translator) producer(key string) setting {
	return firstSet(t.connector.get("producer.override."+key), t.worker.get("producer."+key))
}

// client also takes the setting of the worker's own clients, which reach the
// same cluster.
func (t *translator) client(key string) setting { return firstSet(t.producer(key), t.worker.get(key)) }

func (t *translator) kafka() {
	t.brokers()
	t.security()
	t.topicCreation()
	t.file.Kafka.Compression = unlessDefault(t.choice(t.producer("compression.type"), "none", "gzip", "snappy", "lz4", "zstd"), "none")

	if class := t.producer("partitioner.class"); class.isSet() && class.value != "org.apache.kafka.clients.producer.internals.DefaultPartitioner" {
		t.refuse(class, "outboxd partitions as Kafka's default does, so keys would change partition")
	}
	if ignore := t.producer("partitioner.ignore.keys"); t.isTrue(ignore) {
		t.refuse(ignore, "outboxd keeps each key on one partition")
	}
	for _, key := range []string{"key.serializer", "value.serializer"} {
		class := t.known(t.producer(key))
		if name := strings.TrimPrefix(class.value, "org.apache.kafka.common.serialization."); class.isSet() && name != "ByteArraySerializer" && name != "StringSerializer" {
			t.refuse(class, "outboxd sends what the converter writes, and cannot run %s on it", class.value)
		}
	}
	if interceptors := t.producer("interceptor.classes"); interceptors.isSet() {
		t.change("%s: interceptors no longer run. `outboxd compare` shows whether they changed records.", interceptors.key)
	}
}

func (t *translator) brokers() {
	servers := t.client("bootstrap.servers")
	if t.in.Brokers != "" {
		servers = setting{"--brokers", t.in.Brokers}
	}
	for _, broker := range servers.list() {
		if _, address, hasScheme := strings.Cut(broker, "://"); hasScheme && !reference.MatchString(broker) {
			broker = address
		}
		t.file.Kafka.Brokers = append(t.file.Kafka.Brokers, t.text(setting{servers.key, broker}))
	}
	if !servers.isSet() {
		t.todo("The brokers are a setting of the worker. Add kafka.brokers, or import again with --worker or --brokers.")
	}
}

func (t *translator) topicCreation() {
	if t.isFalse(t.worker.get("topic.creation.enable")) {
		return
	}
	standard := t.topicGroup("default")
	if standard == nil {
		return
	}
	t.file.Kafka.CreateTopics = standard
	for _, name := range t.known(t.connector.get("topic.creation.groups")).list() {
		if name == "default" {
			continue
		}
		include, exclude := t.connector.get("topic.creation."+name+".include"), t.connector.get("topic.creation."+name+".exclude")
		group := t.topicGroup(name)
		if group == nil || !include.isSet() {
			continue
		}
		standard.Overrides = append(standard.Overrides, config.FileTopicOverride{
			Match: t.alternatives(include), Except: t.alternatives(exclude),
			Partitions: group.Partitions, ReplicationFactor: group.ReplicationFactor, Config: group.Config,
		})
	}
	// An override inherits the outer config, and in Connect a group has only its own.
	if len(standard.Overrides) > 0 && len(standard.Config) > 0 {
		standard.Overrides = append(standard.Overrides, config.FileTopicOverride{Match: ".*", Config: standard.Config})
		standard.Config = nil
	}
}

// alternatives joins a list of Java patterns into one of outboxd's.
func (t *translator) alternatives(s setting) string {
	var translated []string
	for _, pattern := range t.known(s).list() {
		if compiled, err := compileJava(pattern); err != nil {
			t.refuse(s, "%v", err)
		} else {
			translated = append(translated, compiled.String())
		}
	}
	return t.text(setting{s.key, strings.Join(translated, "|")})
}

func (t *translator) topicGroup(name string) *config.FileTopics {
	prefix := "topic.creation." + name + "."
	found := t.connector.under(prefix)
	if len(found) == 0 {
		return nil
	}
	topics := &config.FileTopics{Config: map[string]string{}}
	for _, s := range found {
		switch key := strings.TrimPrefix(s.key, prefix); {
		case key == "partitions":
			topics.Partitions = int32(t.count(s))
		case key == "replication.factor":
			topics.ReplicationFactor = t.count(s)
		case !slices.Contains([]string{"include", "exclude"}, key):
			topics.Config[key] = t.text(s)
		}
	}
	return topics
}

func (t *translator) count(s setting) int16 {
	if s = t.known(s); !s.isSet() {
		return 0
	}
	number, err := strconv.ParseInt(s.value, 10, 16)
	if err != nil || number == 0 || number < -1 {
		t.refuse(s, "%q is neither -1 nor a number from 1 to %d", s.value, math.MaxInt16)
	}
	return int16(number)
}
