package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/servers"
)

const (
	tableRecords = 3000
	orderSchema  = `{"type": "record", "name": "Order", "fields": [
     {"name": "id", "type": "long"}, {"name": "region", "type": "string"}, {"name": "cents", "type": "long"}]}`
)

func showTables(ctx context.Context, dir string) error {
	step("Installing PyIceberg and DuckDB into .cache, unless they are there")
	python, err := servers.Python(ctx, "demo-tables", append([]string{"duckdb==2.0.0"}, servers.PyIcebergRequirements...)...)
	if err != nil {
		return err
	}

	registry := fmt.Sprint("127.0.0.1:", servers.FreePort())
	step("Starting: yarder serve --schema-registry %s", registry)
	broker := servers.NewYarder(dir, "--schema-registry", registry)
	if err := broker.Launch(); err != nil {
		return err
	}
	defer broker.Kill()
	if err := broker.AwaitReady(ctx); err != nil {
		return err
	}
	if err := fillTable(ctx, broker, registry); err != nil {
		return err
	}

	catalog := "http://" + broker.HTTP + "/iceberg"
	step("Reading default.orders from the catalog at %s with PyIceberg, and querying it with DuckDB", catalog)
	script := filepath.Join(servers.Root(), "test", "demo", "query.py")
	query := exec.CommandContext(ctx, python, script, catalog, strconv.Itoa(tableRecords))
	query.Stdout = os.Stdout
	query.Stderr = os.Stderr
	if err := query.Run(); err != nil || !*stay {
		return err
	}
	step("The broker runs until Ctrl-C. Its console is at http://%s/", broker.HTTP)
	<-ctx.Done()
	return nil
}

func fillTable(ctx context.Context, broker *servers.Yarder, registry string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	step("Registering the subject orders-value")
	fmt.Println("  ", orderSchema)
	schemas, err := sr.NewClient(sr.URLs("http://" + registry))
	if err != nil {
		return err
	}
	registered, err := schemas.CreateSchema(ctx, "orders-value", sr.Schema{Schema: orderSchema, Type: sr.TypeAvro})
	if err != nil {
		return err
	}

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := createTableTopic(ctx, client); err != nil {
		return err
	}
	if err := produceOrders(ctx, client, registered.ID); err != nil {
		return err
	}
	return awaitRows(ctx, broker)
}

func createTableTopic(ctx context.Context, client *kgo.Client) error {
	step("Creating the topic orders, with these settings")
	settings := map[string]*string{}
	for _, setting := range []string{
		topic.TableEnable + "=true",
		topic.TableValueType + "=by_schema_id",
		topic.TableTransform + "=flatten",
		topic.TableCommitInterval + "=1000",
	} {
		fmt.Println("  ", setting)
		name, value, _ := strings.Cut(setting, "=")
		settings[name] = &value
	}
	_, err := kadm.NewClient(client).CreateTopic(ctx, 3, 1, settings, "orders")
	return err
}

func produceOrders(ctx context.Context, client *kgo.Client, schemaID int) error {
	step("Producing %d Avro records", tableRecords)
	schema, err := avro.Parse(orderSchema)
	if err != nil {
		return err
	}
	regions := []string{"africa", "america", "asia", "europe"}
	var records []*kgo.Record
	for id := range tableRecords {
		header, err := new(sr.ConfluentHeader).AppendEncode(nil, schemaID, nil)
		if err != nil {
			return err
		}
		order := map[string]any{"id": id, "region": regions[id%7%len(regions)], "cents": 500 + id%100*25}
		value, err := schema.AppendEncode(header, order)
		if err != nil {
			return err
		}
		records = append(records, kgo.KeySliceRecord([]byte(strconv.Itoa(id)), value))
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func awaitRows(ctx context.Context, broker *servers.Yarder) error {
	step("Waiting for the table's commit")
	complete := regexp.MustCompile(fmt.Sprintf(`"total-records": ?"%d"`, tableRecords))
	for {
		status, body, err := servers.Get(ctx, broker.HTTP, "/iceberg/v1/namespaces/default/tables/orders")
		if err != nil {
			return err
		}
		if status == http.StatusOK && complete.MatchString(body) {
			return nil
		}
		if err := deadline.Sleep(ctx, 200*time.Millisecond); err != nil {
			return fmt.Errorf("%w; the broker's log ends:\n%s", err, broker.Tail(10))
		}
	}
}
