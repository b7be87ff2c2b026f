package io.yarder.kafka;

import java.io.IOException;
import java.io.InputStream;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.SecureRandom;
import java.security.cert.X509Certificate;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import org.apache.kafka.common.config.types.Password;

/**
 * Finds the binary, and starts daemons with the hello that internal/tier/protocol.go describes. Settings
 * travel by standard input, never in arguments, where other users of the machine could read the secrets.
 */
final class Launcher {
    private static final String BINARY_KEY = "yarder.binary";
    private static final int SECRET_BYTES = 32;
    /** The daemon is given the system properties that begin like this, so that it behaves as a plugin inside the JVM would. */
    private static final List<String> INHERITED = List.of("aws.", "http.", "https.", "user.home", "java.io.tmpdir");

    final Map<String, String> settings = new HashMap<>();
    final JmxMetrics jmxMetrics;

    private final Path binary;
    private final Map<String, Object> hello = new HashMap<>();

    Launcher(Map<String, ?> configs) throws IOException, URISyntaxException {
        for (Map.Entry<String, ?> entry : configs.entrySet()) {
            if (entry.getValue() != null) {
                settings.put(entry.getKey(), text(entry.getValue()));
            }
        }
        binary = findBinary(settings.get(BINARY_KEY));
        jmxMetrics = new JmxMetrics(settings);

        byte[] secret = new byte[SECRET_BYTES];
        new SecureRandom().nextBytes(secret);
        hello.put("version", version());
        hello.put("settings", settings);
        hello.put("properties", inheritedProperties());
        hello.put("trustAnchors", trustAnchors());
        hello.put("secret", secret);
    }

    /** Starts a daemon. It is a replacement if an earlier one of this plugin has died. */
    Daemon launch(boolean replacement) throws IOException {
        hello.put("replacement", replacement);
        hello.put("debug", Log.PLUGIN.isDebugEnabled());
        return Daemon.start(binary, Json.line(hello), jmxMetrics);
    }

    /** Returns a setting as it would be written in a file. The caller may already have parsed it. */
    private static String text(Object value) {
        if (value instanceof Password password) {
            return password.value();
        }
        if (value instanceof Class<?> named) {
            return named.getName();
        }
        if (value instanceof Collection<?> items) {
            StringJoiner list = new StringJoiner(",");
            for (Object item : items) {
                list.add(text(item));
            }
            return list.toString();
        }
        return value.toString();
    }

    private static Path findBinary(String configured) throws Failure, URISyntaxException {
        Path path;
        if (configured != null) {
            path = Path.of(configured.trim()).toAbsolutePath();
        } else {
            Path jar = Path.of(Launcher.class.getProtectionDomain().getCodeSource().getLocation().toURI());
            path = jar.resolveSibling("yarder");
        }

        if (!Files.isRegularFile(path)) {
            throw new Failure(Failure.Kind.FAILED,
                "there is no binary at " + path + "; put yarder beside the jar, or set rsm.config." + BINARY_KEY + " to its path");
        }
        if (!Files.isExecutable(path)) {
            throw new Failure(Failure.Kind.FAILED, path + " is not executable; use chmod +x, or set rsm.config." + BINARY_KEY
                + " to a copy on a file system without noexec");
        }
        return path;
    }

    private static String version() throws IOException {
        try (InputStream file = Launcher.class.getResourceAsStream("VERSION")) {
            return new String(file.readAllBytes(), StandardCharsets.UTF_8).trim();
        }
    }

    private static Map<String, String> inheritedProperties() {
        Map<String, String> properties = new HashMap<>();
        for (String name : System.getProperties().stringPropertyNames()) {
            for (String prefix : INHERITED) {
                if (name.startsWith(prefix)) {
                    properties.put(name, System.getProperty(name));
                }
            }
        }
        return properties;
    }

    /** Returns the certificates in the JVM's default trust store, in DER. */
    private static List<byte[]> trustAnchors() throws Failure {
        try {
            TrustManagerFactory factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            factory.init((KeyStore) null);
            List<byte[]> anchors = new ArrayList<>();
            for (TrustManager manager : factory.getTrustManagers()) {
                if (manager instanceof X509TrustManager x509) {
                    for (X509Certificate certificate : x509.getAcceptedIssuers()) {
                        anchors.add(certificate.getEncoded());
                    }
                }
            }
            return anchors;
        } catch (GeneralSecurityException e) {
            throw new Failure(Failure.Kind.FAILED, "cannot read the JVM's trust store (see javax.net.ssl.trustStore): " + e);
        }
    }
}
