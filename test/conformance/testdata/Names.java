import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import javax.security.auth.x500.X500Principal;

/** Reads lines of "subject HEX" and "address HEX", and prints each name as Kafka spells it, in UTF-8 as hex. */
public class Names {
    public static void main(String[] args) throws Exception {
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            String[] words = line.split(" ");
            byte[] bytes = HexFormat.of().parseHex(words[1]);
            String name = words[0].equals("subject")
                ? "User:" + new X500Principal(bytes).getName()
                : InetAddress.getByAddress(bytes).getHostAddress();
            System.out.println(HexFormat.of().formatHex(name.getBytes(StandardCharsets.UTF_8)));
        }
    }
}
