"""Writes and reads records with Confluent's serializers, and prints what happened.

Usage: serializers.py BROKER REGISTRY_URL
"""

import json
import sys
from collections.abc import Callable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format
from google.protobuf.message import Message

BROKER, REGISTRY_URL = sys.argv[1:]

Order = dict[str, Any]
Config = dict[str, Any]
# A Write serializes an order. Its schema has a field "note" of the type "string" or "int", or none if that is empty.
Write = Callable[[Order, str, Config, SerializationContext], bytes]
Read = Callable[[bytes, SerializationContext], Order]


def registry() -> SchemaRegistryClient:
    """Returns a new client, so that nothing comes from a cache."""
    return SchemaRegistryClient({"url": REGISTRY_URL})


def refer_to(name: str, schema: dict[str, Any], kind: str) -> list[SchemaReference]:
    registry().register_schema(name, Schema(json.dumps(schema), kind))
    return [SchemaReference(name, name, 1)]


def write_avro(order: Order, note: str, config: Config, context: SerializationContext) -> bytes:
    address = {"type": "record", "name": "Address", "namespace": "shop", "fields": [{"name": "city", "type": "string"}]}
    fields: list[dict[str, Any]] = [{"name": "to", "type": "shop.Address"}]
    if note:
        fields.append({"name": "note", "type": ["null", note], "default": None})
    text = json.dumps({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})
    schema = Schema(text, "AVRO", refer_to("shop.Address", address, "AVRO"))
    return AvroSerializer(registry(), schema, conf=config)(order, context)


def read_avro(data: bytes, context: SerializationContext) -> Order:
    return AvroDeserializer(registry())(data, context)


def order_class(note: str) -> type[Message]:
    """Returns what protoc would generate."""
    address = """name: "shop/address.proto" package: "shop" syntax: "proto3"
        message_type { name: "Address" field { name: "city" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING } }"""
    note_type = {"": "", "string": "TYPE_STRING", "int": "TYPE_INT32"}[note]
    note_field = f'field {{ name: "note" number: 2 label: LABEL_OPTIONAL type: {note_type} }}' if note else ""
    order = f"""name: "shop/order.proto" package: "shop" syntax: "proto3" dependency: "shop/address.proto"
        message_type {{ name: "Other" }}
        message_type {{
            name: "Order"
            field {{ name: "to" number: 1 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".shop.Address" }}
            {note_field}
        }}"""
    pool = descriptor_pool.DescriptorPool()
    for file in (address, order):
        pool.Add(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def write_protobuf(order: Order, note: str, config: Config, context: SerializationContext) -> bytes:
    message_class = order_class(note)
    return ProtobufSerializer(message_class, registry(), config)(json_format.ParseDict(order, message_class()), context)


def read_protobuf(data: bytes, context: SerializationContext) -> Order:
    deserializer = ProtobufDeserializer(order_class("string"), {}, registry())
    return json_format.MessageToDict(deserializer(data, context))


def write_json(order: Order, note: str, config: Config, context: SerializationContext) -> bytes:
    address = {"type": "object", "properties": {"city": {"type": "string"}}}
    properties = {"to": {"$ref": "address.json"}}
    if note:
        properties["note"] = {"type": {"string": "string", "int": "integer"}[note]}
    text = json.dumps({"title": "Order", "type": "object", "additionalProperties": False, "properties": properties})
    schema = Schema(text, "JSON", refer_to("address.json", address, "JSON"))
    return JSONSerializer(schema, registry(), conf=config)(order, context)


def read_json(data: bytes, context: SerializationContext) -> Order:
    return JSONDeserializer(None, schema_registry_client=registry())(data, context)


def round_trip(topic: str, write: Write, read: Read) -> None:
    context = SerializationContext(topic, MessageField.VALUE)
    values = [
        write({"to": {"city": "Oslo"}}, "", {}, context),
        write({"to": {"city": "Lima"}, "note": "fragile"}, "string", {}, context),
        write({"to": {"city": "Pune"}, "note": "looked up"}, "string", {"auto.register.schemas": False}, context),
    ]
    try:
        write({"to": {"city": "Bern"}, "note": 1}, "int", {}, context)
    except SchemaRegistryError as error:
        print(topic, "refused a conflicting schema with", error.http_status_code)

    producer = Producer({"bootstrap.servers": BROKER})
    for value in values:
        producer.produce(topic, value)
    producer.flush()

    consumer = Consumer({"bootstrap.servers": BROKER, "group.id": topic, "enable.auto.commit": False, "fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    for record in consumer.consume(len(values)):
        print(topic, "read", json.dumps(read(record.value(), context), sort_keys=True))
    consumer.close()

    subject = f"{topic}-value"
    references = registry().get_latest_version(subject).schema.references
    print(topic, "has versions", registry().get_versions(subject), "with", len(references), "reference")


round_trip("avro", write_avro, read_avro)
round_trip("protobuf", write_protobuf, read_protobuf)
round_trip("json", write_json, read_json)
