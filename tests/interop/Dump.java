import java.nio.file.Files;
import java.nio.file.Path;
import loci.common.DebugTools;
import loci.formats.ChannelSeparator;
import loci.formats.FormatTools;

/** Writes the first channel of every series and level of each file, as Bio-Formats reads it, and lists them. */
public class Dump {
    public static void main(String[] arguments) throws Exception {
        DebugTools.setRootLevel("OFF");
        for (int file = 1; file < arguments.length; file++) {
            try (ChannelSeparator reader = new ChannelSeparator()) {
                reader.setFlattenedResolutions(false);
                reader.setId(arguments[file]);
                for (int series = 0; series < reader.getSeriesCount(); series++) {
                    reader.setSeries(series);
                    for (int level = 0; level < reader.getResolutionCount(); level++) {
                        reader.setResolution(level);
                        String name = file + "-" + series + "-" + level;
                        Files.write(Path.of(arguments[0], name), reader.openBytes(0));
                        String type = FormatTools.getPixelTypeString(reader.getPixelType());
                        System.out.println("plane " + name + " " + type + " " + reader.getSizeY() + " " + reader.getSizeX());
                    }
                }
            }
        }
    }
}
