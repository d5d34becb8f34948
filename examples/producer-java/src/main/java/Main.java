import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Prints one signed message as JSON. A real producer hands these three parts to its broker's client. */
public final class Main {
    public static void main(String[] args) throws Exception {
        if (args.length != 3) {
            System.err.println("usage: Main KEY_FILE USER ORDER");
            System.exit(2);
        }
        ObjectMapper json = new ObjectMapper();
        Signer signer = new Signer("checkout", Files.readString(Path.of(args[0])));
        String actionId = "charge-" + args[2];
        // The members are sorted, since a second try must have the same bytes, and Map.of has another order in each run.
        byte[] payload = json.writeValueAsBytes(new TreeMap<>(Map.of("order", args[2], "amount", 5)));
        Map<String, String> metadata =
                signer.sign("orders", args[1], List.of("orders:charge"), actionId, payload, Map.of("name", "Charge"));
        json.writeValue(System.out,
                Map.of("uuid", actionId, "metadata", metadata, "payload", new String(payload, StandardCharsets.UTF_8)));
    }
}
