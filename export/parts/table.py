"""How each part is exported."""

from . import link, objects, predicted, radio, sound

EXPORTERS = {
    "link": link.EXPORTER,
    "radio": radio.EXPORTER,
    "sound": sound.EXPORTER,
    "objects": objects.EXPORTER,
    "predicted": predicted.EXPORTER,
}
