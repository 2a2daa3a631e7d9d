"""How each part is exported."""

from . import detector, link, objects, predicted, radio, sound

EXPORTERS = {
    "link": link.EXPORTER,
    "detector": detector.EXPORTER,
    "radio": radio.EXPORTER,
    "sound": sound.EXPORTER,
    "objects": objects.EXPORTER,
    "predicted": predicted.EXPORTER,
}
