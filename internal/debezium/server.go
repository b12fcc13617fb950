package debezium

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strings"
)

// maxInlinedBytes keeps references between properties from multiplying a file.
const maxInlinedBytes = 256

// serverFormats gives the converter behind each of Debezium Server's formats.
var serverFormats = map[string]string{
	"json":          jsonConverter,
	"jsonbytearray": jsonConverter,
	"simplestring":  "org.apache.kafka.connect.storage.StringConverter",
	"binary":        "org.apache.kafka.connect.converters.ByteArrayConverter",
}

var (
	parts            = []string{"key", "value", "header"}
	serverExpression = regexp.MustCompile(`\${4}\{[^}]*\}|(?:\$\$|\\\$)(?:\{[^}]*\})?|\$\{[^}]*\}`)
)

// readServer rewrites Debezium Server's application.properties as the connector
// and the worker that would do the same.
func (s *Source) readServer(file map[string]string) error {
	maps.Copy(file, withPrefix(file, "%prod."))
	values := map[string]string{}
	for key, value := range file {
		values[key] = expandServerValue(strings.TrimSpace(value), file)
	}
	if sink := values["debezium.sink.type"]; !strings.EqualFold(sink, "kafka") {
		return fmt.Errorf("debezium.sink.type is %q, and outboxd publishes to Kafka only", sink)
	}
	connector, worker := withPrefix(values, "debezium.source."), withPrefix(values, "debezium.sink.kafka.")
	for key, value := range values {
		section, _, _ := strings.Cut(strings.TrimPrefix(key, "debezium."), ".")
		switch {
		case !strings.HasPrefix(key, "debezium."):
			worker[key] = value
		case section == "transforms" || section == "predicates":
			connector[strings.TrimPrefix(key, "debezium.")] = value
		case section != "source" && section != "sink" && section != "format":
			worker[key] = value
		}
	}
	for _, part := range parts {
		converter := part + ".converter"
		for key, value := range withPrefix(values, "debezium.format."+part+".") {
			connector[converter+"."+key] = value
		}
		for _, key := range []string{"schemas.enable", "decimal.format", "apicurio.registry.url"} {
			setDefault(connector, converter+"."+key, cmp.Or(values["debezium.format."+key], connector["converter."+key]))
		}
		format := cmp.Or(values["debezium.format."+part], "json")
		if connector[converter+".apicurio.registry.url"] != "" {
			format += " with a schema registry"
		}
		connector[converter] = cmp.Or(connector[converter+".class"], serverFormats[strings.ToLower(format)], format)
		delete(connector, converter+".class")
	}
	for key := range withPrefix(connector, "converter.") {
		delete(connector, "converter."+key)
	}
	// Connect would read these. The sink has a producer of its own and creates no topics.
	for key, value := range connector {
		if strings.HasPrefix(key, "topic.creation.") || strings.HasPrefix(key, "producer.override.") {
			worker["debezium.source."+key] = value
			delete(connector, key)
		}
	}
	s.isServer = true
	setDefault(connector, "name", connector["topic.prefix"])
	if err := s.setConnector(connector); err != nil {
		return err
	}
	return s.setWorker(worker)
}

// expandServerValue follows Quarkus: $$ is a dollar sign, and ${name:default}
// is another property or else an environment variable.
func expandServerValue(value string, file map[string]string) string {
	return serverExpression.ReplaceAllStringFunc(value, func(expression string) string {
		if strings.HasPrefix(expression, "$$$${") { // escaped for two expansions
			return expression[3:]
		}
		if expression[1] == '$' {
			return expression[1:]
		}
		name, fallback, hasDefault := strings.Cut(expression[2:len(expression)-1], ":")
		if other, ok := file[name]; ok && len(other) <= maxInlinedBytes {
			return strings.TrimSpace(other)
		}
		if hasDefault {
			return "${" + name + ":-" + fallback + "}"
		}
		return expression
	})
}

func withPrefix(values map[string]string, prefix string) map[string]string {
	found := map[string]string{}
	for key, value := range values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			found[rest] = value
		}
	}
	return found
}
