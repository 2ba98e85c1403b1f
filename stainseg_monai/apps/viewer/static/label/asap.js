// A corrected region as ASAP XML, in the form that QuPath's extension submits.

/** The header gives the box, and points count from its corner. A shape's `kind` becomes its class. */
export function asapXml([left, top, right, bottom], shapes) {
  const xml = document.implementation.createDocument(null, "ASAP_Annotations");
  const add = (parent, tag, attributes = {}) => {
    const node = parent.appendChild(xml.createElement(tag));
    Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
    return node;
  };
  const header = add(xml.documentElement, "Annotations", { X: left, Y: top, W: right - left, H: bottom - top });
  // With the region among the shapes, the server also accepts one that holds no nucleus.
  const region = {
    kind: "Region*",
    ring: [
      [left, top],
      [right, top],
      [right, bottom],
      [left, bottom],
    ],
  };
  for (const { kind, ring } of [...shapes, region]) {
    const points = add(add(header, "Annotation", { Name: kind, Type: "Polygon", PartOfGroup: kind }), "Coordinates");
    ring.forEach(([x, y], Order) =>
      add(points, "Coordinate", { Order, X: (x - left).toFixed(2), Y: (y - top).toFixed(2) }),
    );
  }
  return new XMLSerializer().serializeToString(xml);
}
