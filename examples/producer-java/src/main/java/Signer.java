import io.jsonwebtoken.Jwts;
import io.jsonwebtoken.security.Jwks;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.MessageDigest;
import java.security.PrivateKey;
import java.security.spec.PKCS8EncodedKeySpec;
import java.time.Duration;
import java.time.Instant;
import java.util.Base64;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Signs messages for a millguard consumer. Needs Java 17 and JJWT. It is safe for concurrent use. */
public final class Signer {
    private final String issuer;
    private final PrivateKey key;
    private final String keyId;

    /** Takes the text of an Ed25519 key from {@code millguard keys generate}. */
    public Signer(String issuer, String pem) throws GeneralSecurityException {
        byte[] der = Base64.getMimeDecoder().decode(pem.replaceAll("-----[A-Z ]+-----", ""));
        this.issuer = issuer;
        this.key = KeyFactory.getInstance("Ed25519").generatePrivate(new PKCS8EncodedKeySpec(der));
        this.keyId = Jwks.builder().octetKey(key).idFromThumbprint().build().getId();
    }

    /**
     * Returns the metadata to publish beside payload, which must be exactly the bytes that are published. Sending an
     * actionId again gives a duplicate.
     */
    public Map<String, String> sign(String topic, String subject, List<String> scopes, String actionId, byte[] payload,
            Map<String, String> metadata) throws GeneralSecurityException {
        Instant now = Instant.now();
        byte[] hash = MessageDigest.getInstance("SHA-256").digest(payload);
        String token = Jwts.builder()
                .header().type("millguard+jwt").keyId(keyId).and()
                .issuer(issuer)
                .subject(subject)
                .audience().add(topic).and()
                .id(actionId)
                .issuedAt(Date.from(now))
                .expiration(Date.from(now.plus(Duration.ofHours(24))))
                .claim("bh", Base64.getUrlEncoder().withoutPadding().encodeToString(hash))
                .claim("scope", String.join(" ", scopes))
                .claim("meta", metadata)
                .signWith(key, Jwts.SIG.EdDSA)
                .compact();
        Map<String, String> signed = new HashMap<>(metadata);
        signed.put("millguard_token", token);
        return signed;
    }
}
