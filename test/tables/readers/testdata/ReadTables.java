import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.BaseTable;
import org.apache.iceberg.StaticTableOperations;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.hadoop.HadoopFileIO;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ByteBuffers;

/** Prints the rows of Iceberg tables as JSON. readers.go describes the request and the values. */
public final class ReadTables {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS");
    private static final DateTimeFormatter TIMESTAMP = DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSS");

    private ReadTables() {}

    public static void main(String[] args) throws IOException {
        JsonNode request = JSON.readTree(System.in);
        Map<String, String> properties = JSON.convertValue(request.get("catalog"), new TypeReference<>() {});
        Map<String, List<Object>> rows = new LinkedHashMap<>();
        try (RESTCatalog catalog = properties == null ? null : connect(properties)) {
            for (JsonNode name : request.get("tables")) {
                rows.put(name.asText(), read(load(catalog, name.asText())));
            }
        }
        JSON.writeValue(System.out, rows);
    }

    private static RESTCatalog connect(Map<String, String> properties) {
        if (properties.containsKey("user")) {
            properties.put("rest.auth.type", "basic");
            properties.put("rest.auth.basic.username", properties.remove("user"));
            properties.put("rest.auth.basic.password", properties.remove("password"));
        }
        // The listings then take several pages.
        properties.put("rest-page-size", "2");
        RESTCatalog catalog = new RESTCatalog();
        catalog.setConf(new Configuration());
        catalog.initialize("yarder", properties);
        return catalog;
    }

    private static Table load(RESTCatalog catalog, String name) {
        if (name.startsWith("file:")) {
            return new BaseTable(new StaticTableOperations(name, new HadoopFileIO(new Configuration())), name);
        }
        TableIdentifier id = TableIdentifier.of(name.split("\\.", 2));
        boolean isListed = catalog.listNamespaces().contains(id.namespace()) && catalog.listTables(id.namespace()).contains(id);
        if (!isListed || !catalog.tableExists(id)) {
            throw new IllegalStateException("the catalog does not list " + name);
        }
        return catalog.loadTable(id);
    }

    private static List<Object> read(Table table) throws IOException {
        List<Object> rows = new ArrayList<>();
        try (CloseableIterable<Record> records = IcebergGenerics.read(table).build()) {
            for (Record record : records) {
                rows.add(plain(table.schema().asStruct(), record));
            }
        }
        return rows;
    }

    private static Object plain(Type type, Object value) throws IOException {
        if (value == null) {
            return null;
        }
        return switch (type.typeId()) {
            case STRUCT -> struct(type.asStructType(), (Record) value);
            case LIST -> list(type.asListType(), (List<?>) value);
            case MAP -> map(type.asMapType(), (Map<?, ?>) value);
            case FLOAT, DOUBLE -> ((Number) value).doubleValue();
            case DECIMAL -> ((BigDecimal) value).toPlainString();
            case BINARY -> HexFormat.of().formatHex(ByteBuffers.toByteArray((ByteBuffer) value));
            case FIXED -> HexFormat.of().formatHex((byte[]) value);
            case UUID, DATE -> value.toString();
            case TIME -> TIME.format((LocalTime) value);
            case TIMESTAMP -> value instanceof OffsetDateTime zoned
                ? TIMESTAMP.format(zoned.withOffsetSameInstant(ZoneOffset.UTC)) + "Z"
                : TIMESTAMP.format((LocalDateTime) value);
            default -> value;
        };
    }

    private static Map<String, Object> struct(Types.StructType type, Record record) throws IOException {
        Map<String, Object> fields = new LinkedHashMap<>();
        for (Types.NestedField field : type.fields()) {
            fields.put(field.name(), plain(field.type(), record.getField(field.name())));
        }
        return fields;
    }

    private static List<Object> list(Types.ListType type, List<?> list) throws IOException {
        List<Object> elements = new ArrayList<>();
        for (Object element : list) {
            elements.add(plain(type.elementType(), element));
        }
        return elements;
    }

    private static Map<String, Object> map(Types.MapType type, Map<?, ?> map) throws IOException {
        Map<String, Object> entries = new LinkedHashMap<>();
        for (Map.Entry<?, ?> entry : map.entrySet()) {
            Object key = plain(type.keyType(), entry.getKey());
            entries.put(key instanceof String text ? text : JSON.writeValueAsString(key), plain(type.valueType(), entry.getValue()));
        }
        return entries;
    }
}
